// Which interpreters the current thread holds.
#pragma once

#include <pyplex/session.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/engine/marshal.h"

namespace pyplex::detail {

class Scheduler;
struct Operation;
struct Slot;

/// One thread's use of one interpreter. It counts the thread's sessions on it, which share one of
/// the pool's leases. It is kept between sessions, so that starting one allocates nothing. Only its
/// thread may call it, except release().
class ThreadLease {
 public:
  /// A session on a slot that the caller has leased. The session gives the slot back.
  static InterpreterSession adopt(Scheduler& scheduler, Slot& slot);

  /// This thread's lease on the interpreter, or null if it has no session on it.
  static ThreadLease* find(const Engine& engine) noexcept;
  /// The same, for its latest session on any of the scheduler's interpreters.
  static ThreadLease* find(const Scheduler& scheduler) noexcept;
  /// The index of the interpreter that this thread used last. Its caches are the warmest.
  static std::size_t preferredIndex() noexcept;

  /// One more session. Throws SessionError if another thread has just ended the last one.
  InterpreterSession share();
  /// Ends one session.
  void release() noexcept;

  /// Runs an operation, on this thread or on the interpreter's own. The choice stays the same
  /// throughout a session, because torch keeps its modes for each thread.
  Value run(Operation operation, ArgumentEncoder& arguments) const;
  /// Makes the session's later operations wait behind a late call on the interpreter's thread.
  void stopRunningHere() noexcept { runsHere_ = false; }

  Worker& worker() const noexcept { return *worker_; }
  /// See CallbackScope.
  bool isInsideInterpreter() const noexcept { return callbackDepth_ != 0; }
  /// Notes the thread's Python thread state, to be released when the thread ends.
  void keepThreadState(void* state) noexcept { threadState_ = state; }

  /// The Operation::model of the operations that name none, while a replica loads.
  std::uint64_t loadingModel = 0;

 private:
  friend class CallbackScope;
  struct ThreadRecord;

  // `state_` is one word, so that whichever thread ends the last session gives the slot back, and
  // whichever of that and the thread's end comes last frees this object.
  static constexpr std::uint32_t kThreadAlive = 1;
  static constexpr std::uint32_t kHasSlot = 2;
  static constexpr std::uint32_t kOneSession = 4;

  explicit ThreadLease(std::shared_ptr<Worker> worker) noexcept : worker_(std::move(worker)) {}
  static ThreadLease& of(Slot& slot);
  /// Adds a session. Returns whether the thread had leased the slot already.
  bool activate(bool hasSlot) noexcept;
  bool isActive() const noexcept;
  /// For when the thread will never use it again.
  void abandon() noexcept;

  const std::shared_ptr<Worker> worker_;
  std::atomic<std::uint32_t> state_{kThreadAlive};
  void* threadState_ = nullptr;
  int callbackDepth_ = 0;
  bool runsHere_ = false;
};

/// Marks code that an interpreter itself is running: a task on one of its own threads, or a host
/// function that Python called. Such code counts as holding a session, with or without a slot, and
/// runs operations where it is. If it waited for the interpreter, it would be waiting for itself.
class CallbackScope {
 public:
  explicit CallbackScope(Worker& worker);
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

 private:
  ThreadLease& lease_;
};

/// Throws SessionError if the session is not this thread's.
ThreadLease& leaseOf(const InterpreterSession& session);
/// This thread's lease on the object's interpreter. Throws SessionError if it has none.
ThreadLease& leaseFor(const Obj& object);

}  // namespace pyplex::detail
