// The programs here use no test framework, so that they are built just as a user's would be.
#pragma once

#include <cstdio>
#include <cstdlib>

inline void check(bool holds, const char* file, int line, const char* text) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this no longer holds: %s\n", file, line, text);
  std::_Exit(EXIT_FAILURE);
}

template <typename Exception, typename Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)
#define CHECK_THROWS(Exception, ...) CHECK(throws<Exception>([&] { __VA_ARGS__; }))

/// The part of the API that needs no interpreter.
void useData();
