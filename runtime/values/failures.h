// Helpers for errors that several layers need.
#pragma once

#include <pyplex/errors.h>

#include <exception>
#include <system_error>

namespace pyplex::detail {

[[noreturn]] inline void throwShutdown() {
  throw ShutdownError("the interpreter has shut down: its manager was destroyed, or replaced it");
}

/// Returns what `function` throws, or null.
template <typename Function>
std::exception_ptr catchAll(Function function) noexcept {
  try {
    function();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Runs `action`, which starts a thread. Throws StartError, since EAGAIN alone names no cause.
template <typename Action>
auto explainingThreadFailure(Action action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    throw StartError("cannot start a thread: " + error.code().message() +
                     ". See ulimit -u, the cgroup's pids.max, and the limits on memory");
  }
}

}  // namespace pyplex::detail
