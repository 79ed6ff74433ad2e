// What stands between a namespace and the release of its memory: the threads that it has started,
// and anything outside it that may still point into it.
#pragma once

#include <atomic>
#include <csetjmp>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "loader/support/thunk.h"

namespace pyplex::loader::detail {

class NamespaceState;

struct StartedThread {
  NamespaceState* space;
  void* (*routine)(void*);
  void* argument;
  /// It has run the last of the namespace's code that it will.
  bool ending = false;
  /// Ends the thread from inside the namespace's code, which the host cannot unwind.
  std::jmp_buf exitPoint{};
};

/// Any thread may call it.
class Teardown {
 public:
  explicit Teardown(std::mutex& tableMutex) : mutex_(tableMutex) {}

  /// The memory will never be released. The reason is for traces, and must last.
  void pin(const char* reason) noexcept { pinReason_.store(reason); }
  /// Null if nothing has said so.
  const char* pinReason() const noexcept { return pinReason_.load(); }

  /// Call it before the thread starts. Throws std::bad_alloc.
  StartedThread& addThread(const StartedThread& thread);
  /// The host no longer needs the namespace. These two return true to whoever leaves it empty.
  bool removeHost() noexcept;
  bool removeThread(const StartedThread& thread) noexcept;

  bool hasThreads() const noexcept;
  /// Returns whether the host has left.
  bool markEnding(StartedThread& thread) noexcept;
  /// Where each thread began that is not ending. Throws std::bad_alloc.
  std::vector<const void*> threadRoutines() const;

 private:
  std::mutex& mutex_;
  std::list<StartedThread> threads_;
  bool hostHasLeft_ = false;
  std::atomic<const char*> pinReason_{nullptr};
};

/// Stands between a namespace and a function of glibc that keeps a pointer into its caller.
struct RetainingCall {
  Teardown& teardown;
  const char* name;
  std::uintptr_t target;
  std::optional<Thunk> thunk{};
};

}  // namespace pyplex::loader::detail
