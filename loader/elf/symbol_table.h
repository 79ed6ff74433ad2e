// Finding a name in one object's dynamic symbols. Every index is checked, so a damaged table gives
// a FileError or no match.
#pragma once

#include <optional>
#include <string_view>

#include "loader/elf/headers.h"

namespace pyplex::loader::detail {

/// A symbol version that an object defines, or needs from `file`.
struct Version {
  const char* name = nullptr;
  const char* file = nullptr;
  bool weak = false;
};

std::uint32_t gnuHash(const char* name);

struct SymbolQuery {
  /// Decides which definition will do when a name has several versions.
  enum class Purpose {
    Relocation,  // an unversioned reference predates versions, so it takes the oldest
    Dlsym,       // takes the default version
    Dlvsym,      // takes nothing but the version named
  };

  SymbolQuery(const char* symbol, const char* wantedVersion, Purpose why)
      : SymbolQuery(symbol, wantedVersion, why, gnuHash(symbol)) {}
  SymbolQuery(const char* symbol, const char* wantedVersion, Purpose why, std::uint32_t symbolHash)
      : name(symbol), version(wantedVersion), purpose(why), hash(symbolHash) {}

  /// The name and the version, for messages.
  std::string describe() const;

  const char* name;
  const char* version;  // may be null
  Purpose purpose;
  std::uint32_t hash;
};

struct GnuHashTable {
  std::span<const std::uint64_t> bloom;  // its size is a power of two
  std::span<const std::uint32_t> buckets;
  std::span<const std::uint32_t> chain;
  std::uint32_t firstSymbol = 0;
  std::uint32_t bloomShift = 0;
};

struct SysvHashTable {
  std::span<const std::uint32_t> buckets;
  std::span<const std::uint32_t> chain;
};

struct SymbolTable {
  /// The definition that satisfies the query, or null.
  const Elf64_Sym* find(const SymbolQuery& query) const {
    // Most objects lack most names, so this test is the inner loop of loading.
    if (!gnu.bloom.empty()) {
      const std::uint64_t word = gnu.bloom[query.hash / 64 & (gnu.bloom.size() - 1)];
      const std::uint32_t second = query.hash >> gnu.bloomShift;
      if (!(word >> query.hash % 64 & word >> second % 64 & 1)) return nullptr;
    }
    return search(query);
  }

  /// The definition that covers a link-time address, as dladdr reports it, or null.
  const Elf64_Sym* findByAddress(std::uint64_t address) const;

  /// What to look for on behalf of this table's own entry `index`.
  SymbolQuery queryFor(std::size_t index) const;

  const Elf64_Sym& at(std::size_t index) const;
  const char* string(std::uint64_t offset) const;
  /// Null for a symbol without a version.
  const char* versionOf(std::size_t index) const;
  /// False only if the object defines versions, and this is not among them.
  bool satisfies(std::string_view version) const;
  /// One more than the index of the last symbol that can be found.
  std::size_t hashedCount() const;

  GnuHashTable gnu;
  SysvHashTable sysv;
  /// ELF records no length for the next two, so they run to the end of their segments.
  std::span<const Elf64_Sym> symbols;
  std::span<const std::uint16_t> versionIndexes;
  /// Ends with a zero.
  std::span<const char> strings;
  std::vector<Version> versions;

 private:
  enum class Match { No, Fallback, Yes };
  const Elf64_Sym* search(const SymbolQuery& query) const;
  Match match(std::size_t index, const SymbolQuery& query) const;
  std::optional<std::uint32_t> storedHash(std::size_t index) const;
};

/// The full symbol table of a whole file, which is in no segment. It is empty if the file is
/// stripped or damaged.
std::span<const Elf64_Sym> findFullSymbolTable(Bytes file);

}  // namespace pyplex::loader::detail
