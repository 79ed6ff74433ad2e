// Where ld.so would look for a library.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loader/elf/dynamic_table.h"

namespace pyplex::loader::detail {

using Folders = std::vector<std::string>;

/// What one object contributes to the searches made on its behalf.
struct SearchRules {
  SearchRules() = default;
  /// `parent` belongs to the object that needed this one, or to the program.
  SearchRules(const std::string& path, const DynamicTable& dynamic, const SearchRules& parent);

  /// Reads them from a program's file. Throws LoadError.
  static SearchRules ofProgram(const std::string& path);

  /// Replaces $ORIGIN, $LIB and $PLATFORM.
  std::string expand(std::string_view text) const;
  /// Splits and expands a list such as LD_LIBRARY_PATH. Null gives none.
  Folders parseList(const char* list, const char* separators = ":") const;

  std::string origin = ".";
  Folders rpath;  // its own, then those of its ancestors
  Folders runpath;
  bool hasRunpath = false;
  bool useDefaultFolders = true;
};

/// Offers each candidate path for a soname, and where it comes from, until `accept` returns true.
/// Returns whether it did.
bool searchLibrary(const std::string& soname, const SearchRules& rules, const Folders& libraryPath,
                   const std::function<bool(const std::string& path, const char* source)>& accept);

/// The folders that such a search visits, in order.
Folders searchedFolders(const SearchRules& rules, const Folders& libraryPath);

}  // namespace pyplex::loader::detail
