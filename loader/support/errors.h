// How the loader's internals report failure and trace their work.
#pragma once

#include <unistd.h>

#include <string>
#include <string_view>

#include "loader/include/pyplex/loader.h"

namespace pyplex::loader::detail {

/// Says what is wrong, but not with which file. A caller that knows the file makes it a LoadError.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The file is a library for another machine, so a search skips it.
class ArchitectureError : public FileError {
 public:
  using FileError::FileError;
};

[[noreturn]] void throwFileError(std::string_view cause);
[[noreturn]] void throwDamaged(std::string_view what);

/// Throws a FileError for a system call that has just failed.
[[noreturn]] void throwSystemError(std::string_view action);

/// `neededBy` is empty for a library that was asked for directly.
LoadError cannotLoad(std::string_view name, std::string_view neededBy, std::string_view cause);

/// For faults that no caller can be told about, as in a TLS access. Ends the process as ld.so does.
[[noreturn]] void fatal(const char* message) noexcept;

/// For an allocation whose failure would end the process. It gives other threads about two seconds
/// to free memory, and only then throws std::bad_alloc.
template <typename Allocate>
auto retryOnOutOfMemory(Allocate allocate) {
  for (useconds_t pause = 1000; pause < 2000000; pause *= 2) {
    try {
      return allocate();
    } catch (const std::bad_alloc&) {
      usleep(pause);
    }
  }
  return allocate();
}

/// Whether PYPLEX_DEBUG lists "libs".
bool tracing();
void writeTrace(int namespaceId, const std::string& line);

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (text.append(parts), ...);
  return text;
}

template <typename... Parts>
void trace(int namespaceId, const Parts&... parts) noexcept try {
  if (tracing()) writeTrace(namespaceId, concat(parts...));
} catch (const std::bad_alloc&) {
  // A trace is not worth a failure.
}

std::string hexadecimal(std::uintptr_t value);

}  // namespace pyplex::loader::detail
