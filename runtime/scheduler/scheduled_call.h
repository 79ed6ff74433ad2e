// Work that runs on an interpreter's own thread. scheduler.h explains its stages.
#pragma once

#include <pyplex/replicated_obj.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/scheduler/call_request.h"
#include "runtime/scheduler/scheduler.h"

namespace pyplex::detail {

/// Sets `future` to receive the outcome that the returned callback is given.
ResultCallback callbackFor(std::future<Value>& future);

/// It has exactly one outcome: the work's, or the error that expire() gives it first.
class ScheduledCall final : public Waiter, public std::enable_shared_from_this<ScheduledCall> {
 public:
  /// Whose code a callback is. Ours never blocks, so it may run on the timer's thread.
  enum class Callback : std::uint8_t { Hosts, Ours };
  enum class Reason : std::uint8_t { TimedOut, Cancelled, Shed, Crashed, Shutdown };

  /// Queues a call whose outcome goes to `done`. Throws ShutdownError, and QueueFull unless the
  /// request names a seat or is not counted.
  static std::shared_ptr<ScheduledCall> submit(Scheduler& scheduler, CallRequest request,
                                               ResultCallback done, Callback whose);

  /// Starts a call that this thread will wait() for. It uses a session that the thread holds, if
  /// there is one.
  static std::shared_ptr<ScheduledCall> start(Scheduler& scheduler, CallRequest request);
  Value wait();

  /// A call that has no work and is never queued, such as one in a batch. Its owner finishes it,
  /// unless it expires first. Without `done`, the caller waits for it.
  static std::shared_ptr<ScheduledCall> defer(Scheduler& scheduler, CallRequest request,
                                              ResultCallback done);
  /// Tells a deferred call that the work which stands for it has started.
  void markStarted() noexcept;
  /// Ends a deferred call without calling back. Returns false if it has an outcome already.
  bool withdraw() noexcept;

  /// Gives the call its outcome, unless it has one. The callback runs on this thread.
  void finish(Value result, std::exception_ptr error) noexcept;
  /// Gives the call an error for its outcome, unless it has one, and stops it as soon as it can.
  /// The grace period starts at the call's deadline or at `allowedUntil`, if either is later.
  void expire(Reason reason, Deadline allowedUntil = {}) noexcept;
  /// For a call whose interpreter has crashed, and which will therefore never end by itself.
  void abandon() noexcept;
  bool hasOutcome() const noexcept { return isDelivered_.load(std::memory_order_relaxed); }

  /// For submit, start and defer only.
  ScheduledCall(Scheduler& scheduler, CallRequest request, ResultCallback done, Callback whose);
  ScheduledCall(const ScheduledCall&) = delete;
  ScheduledCall& operator=(const ScheduledCall&) = delete;
  ~ScheduledCall();

 private:
  enum class Stage : std::uint8_t { Deferred, Queued, Dispatched, Running, Ended };

  // scheduled_call.cpp: the way to an outcome.
  void watchCancellation();
  void enqueue(bool bounded);
  void watchDeadline(Deadline deadline);
  void wake(Seat* seat) noexcept override;
  /// Returns false if the call has its outcome already.
  bool markDispatched(std::shared_ptr<Worker> worker);
  void run(Seat& leased) noexcept;
  void markEnded() noexcept;
  /// Needs the mutex.
  void leaveQueueCount() noexcept;
  void deliver(std::unique_lock<std::mutex> lock, Value result, std::exception_ptr error,
               bool mayBlock) noexcept;

  // expiry.cpp: ending early.
  /// These two need the mutex.
  void count(Reason reason) const noexcept;
  [[noreturn]] void throwFor(Reason reason) const;
  void interruptUntilEnded(Worker& worker) noexcept;
  void reportIfStuck() noexcept;
  void report(LogLevel level, const Worker& worker, const char* text) const noexcept;

  const std::shared_ptr<Scheduler> scheduler_;
  const bool hasCallback_;
  const Callback whose_;
  /// The mutex guards its work, keepAlive, onExpired and times. The rest is constant.
  CallRequest request_;
  const std::weak_ptr<Worker> wanted_;
  std::optional<CallList::Position> tracked_;
  std::optional<CallList::Position> cancellable_;
  /// Dropped by whoever takes the call out of the pool's queue.
  std::shared_ptr<ScheduledCall> selfWhileQueued_;
  const Clock::time_point created_ = Clock::now();
  /// Set once the outcome is there and the lock is free again, for wait() to spin on.
  std::atomic<bool> isDelivered_{false};

  /// Guards the rest.
  std::mutex mutex_;
  std::condition_variable changed_;
  Stage stage_ = Stage::Queued;
  /// Set while it is dispatched or running.
  std::shared_ptr<Worker> worker_;
  std::optional<CallList::Position> inWorker_;
  std::optional<Clock::time_point> started_;
  bool countsAsQueued_ = false;
  bool isStuck_ = false;
  ResultCallback done_;
  std::optional<base::Timer::Ticket> ticket_;
  bool hasOutcome_ = false;
  Value result_;
  std::exception_ptr error_;
};

}  // namespace pyplex::detail
