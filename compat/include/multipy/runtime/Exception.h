// multipy's checks. Each takes a condition and an optional message, and throws if it is false.
#pragma once

#include <pyplex/errors.h>

#include <string>

namespace pyplex::detail {

[[noreturn]] inline void failCheck(const char* file, int line, const char* condition,
                                   const std::string& message) {
  throw Error(std::string(file) + ":" + std::to_string(line) + ": " + condition + " is false" +
              (message.empty() ? "" : ": " + message));
}

}  // namespace pyplex::detail

// A whole `if`, since programs write these both with and without a semicolon.
#define PYPLEX_MULTIPY_CHECK(condition, message, ...)                     \
  if (!(condition)) {                                                     \
    ::pyplex::detail::failCheck(__FILE__, __LINE__, #condition, message); \
  }
#define MULTIPY_CHECK(...) PYPLEX_MULTIPY_CHECK(__VA_ARGS__, "", unused)
#define MULTIPY_INTERNAL_ASSERT(...) MULTIPY_CHECK(__VA_ARGS__)
