// Work that runs on an interpreter's own thread. scheduler.h explains its stages.
#pragma once

#include <pyplex/replicated_obj.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "interpreter/bridge_abi.h"
#include "runtime/scheduler/scheduler.h"

namespace pyplex::detail {

/// The target is null if nothing can interrupt the call.
using Work = std::function<Value(ThreadLease& lease, PyplexInterruptTarget* target)>;

struct CallRequest {
  /// With a deadline or a callback it may outlive its caller, so it must then own all it uses.
  Work work;
  Deadline deadline{};
  /// Null for whichever is free first.
  Worker* worker = nullptr;
  /// Where to run, if not on one of the worker's own threads.
  std::shared_ptr<base::TaskThreads> thread{};
  /// Fail with ShutdownError, and wait no longer, once `worker` is stuck.
  bool skipsStuck = false;
  /// Kept until the call has its outcome, though the work may run on after that.
  std::shared_ptr<const void> keepAlive{};
};

/// Sets `future` to receive the outcome that the returned callback is given.
ResultCallback callbackFor(std::future<Value>& future);

/// It has exactly one outcome: the work's, or the error that expire() gives it first.
class ScheduledCall final : public Pool::Waiter,
                            public std::enable_shared_from_this<ScheduledCall> {
 public:
  /// Whose code a callback is. Ours never blocks, so it may run on the timer's thread.
  enum class Callback : std::uint8_t { Hosts, Ours };
  enum class Reason : std::uint8_t { TimedOut, Shutdown };

  /// Queues a call whose outcome goes to `done`. Throws ShutdownError, and QueueFull unless the
  /// request names a worker.
  static void submit(Scheduler& scheduler, CallRequest request, ResultCallback done,
                     Callback whose);

  /// Starts a call that this thread will wait() for. It uses a session that the thread holds, if
  /// there is one.
  static std::shared_ptr<ScheduledCall> start(Scheduler& scheduler, CallRequest request);
  Value wait();

  /// A call that has no work and is never queued, such as one in a batch. Its owner finishes it,
  /// unless its deadline or a shutdown comes first. Without `done`, the caller waits for it.
  static std::shared_ptr<ScheduledCall> defer(Scheduler& scheduler, Deadline deadline,
                                              ResultCallback done);
  /// Ends a deferred call without calling back. Returns false if it has an outcome already.
  bool withdraw() noexcept;

  /// Gives the call its outcome, unless it has one. The callback runs on this thread.
  void finish(Value result, std::exception_ptr error) noexcept;
  /// Gives the call an error for its outcome, unless it has one, and stops it as soon as it can.
  void expire(Reason reason) noexcept;

  /// For submit, start and defer only.
  ScheduledCall(Scheduler& scheduler, CallRequest request, ResultCallback done, Callback whose);
  ScheduledCall(const ScheduledCall&) = delete;
  ScheduledCall& operator=(const ScheduledCall&) = delete;
  ~ScheduledCall();

 private:
  enum class Stage : std::uint8_t { Deferred, Queued, Dispatched, Running, Ended };

  bool isInterruptible() const noexcept { return deadline_ || whose_ == Callback::Hosts; }
  void enqueue(Worker* wanted, bool bounded);
  void watchDeadline();
  void wake(Slot* slot) noexcept override;
  /// Returns false if the call has its outcome already.
  bool markDispatched(std::shared_ptr<Worker> worker) noexcept;
  void run(Slot& leased) noexcept;
  void markEnded() noexcept;
  void interruptUntilEnded(Worker& worker) noexcept;
  void reportIfStuck() noexcept;
  void report(LogLevel level, const Worker& worker, const char* text) const noexcept;
  void deliver(std::unique_lock<std::mutex> lock, Value result, std::exception_ptr error,
               bool mayBlock) noexcept;

  const std::shared_ptr<Scheduler> scheduler_;
  const Deadline deadline_;
  const std::shared_ptr<base::TaskThreads> thread_;
  const bool hasCallback_;
  const Callback whose_;
  std::optional<Scheduler::CallList::iterator> tracked_;
  /// Dropped by whoever takes the call out of the pool's queue.
  std::shared_ptr<ScheduledCall> selfWhileQueued_;
  PyplexInterruptTarget interruptTarget_{};
  /// Set once the outcome is there and the lock is free again, for wait() to spin on.
  std::atomic<bool> isDelivered_{false};

  /// Guards the rest.
  std::mutex mutex_;
  std::condition_variable changed_;
  Stage stage_ = Stage::Queued;
  /// Set while it is dispatched or running.
  std::shared_ptr<Worker> worker_;
  bool isStuck_ = false;
  Work work_;
  std::shared_ptr<const void> keepAlive_;
  ResultCallback done_;
  std::optional<base::Timer::Ticket> ticket_;
  bool hasOutcome_ = false;
  Value result_;
  std::exception_ptr error_;
};

}  // namespace pyplex::detail
