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
  bool add(const AtExit& handler) noexcept;
  bool add(const AtFork& handler) noexcept;

  /// Runs and removes the exit handlers of one library, or all if it is null, the latest first. Its
  /// fork handlers go too.
  void run(void* library) noexcept;

  /// Drops whatever still points into a library that is about to be unmapped.
  void forget(AddressRange library) noexcept;

  void clear() noexcept;

  std::vector<AtFork> forkHandlers() const;

 private:
  std::mutex& mutex_;
  std::vector<AtExit> atExit_;
  std::vector<AtFork> atFork_;
};

}  // namespace pyplex::loader::detail
