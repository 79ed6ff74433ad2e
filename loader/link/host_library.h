// Libraries that glibc loads, once for the whole process.
#pragma once

#include <string>

#include "loader/link/image.h"

namespace pyplex::loader::detail {

/// Why a library with this soname must be process-wide, or empty if it can be private.
std::string sharingReason(const char* soname, const std::vector<std::string>& usersPatterns);

/// Whether it is a part of glibc, which must match the running glibc, and so is never searched for.
bool belongsToGlibc(const char* soname);

/// Lives as long as the process, and does not change. Any thread may use it.
class HostLibrary : public Image {
 public:
  /// The library that the process already has under this name, or null.
  static const HostLibrary* findLoaded(const char* name);
  /// Throws FileError.
  static const HostLibrary& open(const char* name);

  static const HostLibrary& program();
  /// The library that holds this code.
  static const HostLibrary& loader();

  /// Where the host itself would find one of this library's symbols. For glibc's, that may be a
  /// preloaded malloc, a sanitizer's interceptor, or the program's copy of a variable.
  std::uintptr_t bind(const Elf64_Sym& symbol) const;

  /// Whether it may follow a pointer into its caller after the call has returned.
  bool mayKeepPointers() const;

  std::string path;
  /// The segments that dl_iterate_phdr shows to loaded code, which leave out the dynamic table.
  /// Profilers such as memray find functions and patch GOTs through it. They would take glibc's
  /// `free` for the namespace's, and send the host's calls into the namespace.
  Segments shownSegments;
  bool isGlibc = false;

 private:
  static const HostLibrary& adopt(void* handle);
};

/// The sanitizer runtime's function of that name, or 0. Clang links it into the program alone,
/// where instrumented libraries expect to find it.
std::uintptr_t findSanitizerSymbol(const char* name);

}  // namespace pyplex::loader::detail
