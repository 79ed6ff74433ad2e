#include "loader/support/errors.h"

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pyplex::loader::detail {

void throwFileError(std::string_view cause) { throw FileError(std::string(cause)); }

void throwDamaged(std::string_view what) { throw FileError(concat("it is damaged: ", what)); }

void throwSystemError(std::string_view action) {
  char buffer[128];
  const char* reason = strerror_r(errno, buffer, sizeof buffer);
  throw FileError(concat(action, ": ", reason));
}

LoadError cannotLoad(std::string_view name, std::string_view neededBy, std::string_view cause) {
  const std::string user = neededBy.empty() ? "" : concat(" (needed by ", neededBy, ")");
  return LoadError(concat("cannot load ", name, user, ": ", cause));
}

void fatal(const char* message) noexcept {
  dprintf(STDERR_FILENO, "pyplex: %s\n", message);
  _exit(127);
}

bool tracing() {
  static const bool enabled = [] {
    const char* topics = secure_getenv("PYPLEX_DEBUG");
    return topics && concat(",", topics, ",").find(",libs,") != std::string::npos;
  }();
  return enabled;
}

void writeTrace(int namespaceId, const std::string& line) {
  dprintf(STDERR_FILENO, "pyplex[%d]: %s\n", namespaceId, line.c_str());
}

std::string hexadecimal(std::uintptr_t value) {
  char text[20];
  std::snprintf(text, sizeof text, "0x%" PRIxPTR, value);
  return text;
}

}  // namespace pyplex::loader::detail
