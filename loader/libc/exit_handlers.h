// Exit and fork handlers stay with their namespace. glibc would run them when the host exits or
// forks, while the namespace's threads may still be at work.
#pragma once

#include <mutex>
#include <vector>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {

/// Any thread may use it. A `library` is the address of that library's __dso_handle.
class ExitHandlers {
 public:
  struct AtExit {
    void (*function)(void* argument, int status);
    void* argument;
    void* library;
    bool statusFirst;  // for on_exit, whose parameters are the other way round
  };
  struct AtFork {
    void (*prepare)();
    void (*parent)();
    void (*child)();
    void* library;
  };

  explicit ExitHandlers(std::mutex& mutex) : mutex_(mutex) {}

  /// Both return false if memory has run out.
  bool add(const AtExit& handler) noexcept { return append(atExit_, handler); }
  bool add(const AtFork& handler) noexcept { return append(atFork_, handler); }

  /// Runs and removes the exit handlers of one library, or all if it is null, the latest first. Its
  /// fork handlers go too.
  void run(void* library) noexcept;

  /// Drops whatever still points into a library that is about to be unmapped.
  void forget(AddressRange library) noexcept;

  void clear() noexcept;

  std::vector<AtFork> forkHandlers() const;

 private:
  template <typename Handler>
  bool append(std::vector<Handler>& handlers, const Handler& handler) try {
    const std::lock_guard lock(mutex_);
    handlers.push_back(handler);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  std::mutex& mutex_;  // the namespace's table mutex, which guards both lists
  std::vector<AtExit> atExit_;
  std::vector<AtFork> atFork_;
};

}  // namespace pyplex::loader::detail
