// The dynamic segment and the tables that it points to.
#pragma once

#include "loader/elf/symbol_table.h"

namespace pyplex::loader::detail {

/// Points into the image that it was parsed from. Absent strings are null.
struct DynamicTable {
  /// A library whose definitions take the place of this one's.
  struct Filtee {
    const char* name;
    bool optional;  // DT_AUXILIARY, as opposed to DT_FILTER
  };

  std::span<const Elf64_Dyn> entries;
  SymbolTable symbols;

  const char* soname = nullptr;
  const char* rpath = nullptr;  // null whenever there is a runpath, which replaces it
  const char* runpath = nullptr;
  std::vector<const char*> needed;
  std::vector<Filtee> filtees;

  std::span<const std::uint64_t> packedRelocations;
  std::span<const Elf64_Rela> relocations;
  std::span<const Elf64_Rela> pltRelocations;

  /// Link-time addresses, or 0.
  std::uint64_t init = 0;
  std::uint64_t fini = 0;
  /// Run-time addresses, once the object is relocated.
  std::span<const std::uintptr_t> initArray;
  std::span<const std::uintptr_t> finiArray;

  bool bindNow = false;
  bool symbolic = false;
  bool textRelocations = false;
  bool noDelete = false;
  bool noOpen = false;
  bool noDefaultFolders = false;
  bool isProgram = false;
};

/// Checks that every table lies inside the image, and throws FileError if not. glibc adds the load
/// bias to some entries of the objects that it loads; for those, pass it as `appliedBias`.
DynamicTable parseDynamicTable(const ImageView& image, std::uintptr_t appliedBias = 0);

/// Whether glibc adds the load bias to an entry with this tag.
bool takesBias(std::int64_t tag);

}  // namespace pyplex::loader::detail
