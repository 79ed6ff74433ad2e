#pragma once

#include <pyplex/errors.h>

#include <system_error>
#include <thread>
#include <utility>

namespace pyplex::detail {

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

template <typename Function>
std::thread startThread(Function function) {
  return explainingThreadFailure([&] { return std::thread(std::move(function)); });
}

}  // namespace pyplex::detail
