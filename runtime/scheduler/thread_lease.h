// Which interpreters the current thread holds.
#pragma once

#include <pyplex/session.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/engine/marshal.h"
#include "runtime/scheduler/model_gate.h"

namespace pyplex::detail {

class Scheduler;

/// One thread's use of one interpreter. It counts the thread's sessions on it, which share one of
/// the pool's leases. It is kept between sessions, so that starting one allocates nothing. Only its
/// thread may call it, except release().
class ThreadLease {
 public:
  /// A session on a seat that the caller has leased. The session gives the seat back. A thread has
  /// one seat in an interpreter, so if it has another there already, this one goes back at once.
  static InterpreterSession adopt(Scheduler& scheduler, Seat& seat);

  /// This thread's lease on the interpreter, or null if it has no session on it.
  static ThreadLease* find(const Engine& engine) noexcept;
  /// The same, but null too if it has another of that interpreter's seats.
  static ThreadLease* find(const Seat& seat) noexcept;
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
  /// Each operation passes by itself. A load, which has several, keeps a pass throughout.
  ModelGate::Pass passGate(std::uint64_t model, ModelGate::Purpose purpose) const;
  /// Throws SessionError if it could run beside a session that has the same replicas.
  void requireSeat() const;
  /// Makes the session's later operations wait behind a late call on the interpreter's thread.
  void stopRunningHere() noexcept { runsHere_ = false; }

  Worker& worker() const noexcept { return *worker_; }
  /// The one that it has leased. In a CallbackScope with no lease, the last that it had.
  Seat& seat() const noexcept { return *seat_.load(std::memory_order_relaxed); }
  /// See CallbackScope.
  bool isInsideInterpreter() const noexcept { return callbackDepth_ != 0; }
  /// Notes the thread's Python thread state, to be released when the thread ends.
  void keepThreadState(void* state) noexcept { threadState_ = state; }

  /// The Operation::model of the operations that name none, while a replica loads.
  std::uint64_t loadingModel = 0;
  /// Which of the interpreter's replicas that is.
  std::size_t loadingReplica = 0;
  /// That of the ScheduledCall which this thread is running, if any.
  PyplexInterruptTarget* interruptTarget = nullptr;

 private:
  friend class CallbackScope;
  struct ThreadRecord;

  // `state_` is one word, so that whichever thread ends the last session gives the seat back, and
  // whichever of that and the thread's end comes last frees this object.
  static constexpr std::uint32_t kThreadAlive = 1;
  static constexpr std::uint32_t kHasSeat = 2;
  static constexpr std::uint32_t kOneSession = 4;

  explicit ThreadLease(std::shared_ptr<Worker> worker) noexcept;
  static ThreadLease& of(Slot& slot);
  /// Adds a session. Returns whether the thread had leased a seat already.
  bool activate(Seat* leased) noexcept;
  /// Calls `action` with the lease and the kind of entry of the thread that runs the operations.
  template <typename Action>
  Value onItsThread(const Action& action) const;
  bool isActive() const noexcept;
  bool hasSeat() const noexcept { return (state_.load(std::memory_order_relaxed) & kHasSeat) != 0; }
  /// For when the thread will never use it again.
  void abandon() noexcept;

  const std::shared_ptr<Worker> worker_;
  std::atomic<std::uint32_t> state_{kThreadAlive};
  std::atomic<Seat*> seat_;
  void* threadState_ = nullptr;
  int callbackDepth_ = 0;
  bool runsHere_ = false;
};

/// Marks code that an interpreter itself is running: a task on one of its own threads, or a host
/// function that Python called. Such code counts as holding a session, with or without a seat, and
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
