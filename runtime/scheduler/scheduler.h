// Scheduling: who runs in which interpreter, on which thread, and until when.
//
// To use an interpreter, a thread leases one of its seats from the Pool, and records that in a
// ThreadLease. A session is one count of that lease. A plain call then runs on the caller's own
// thread, which costs nothing, unless the interpreter has several compute threads or CPUs of its
// own.
//
// Everything else is a ScheduledCall, which runs on the seat's own thread while the
// caller waits, or does not. It is the one way in which a call moves to another thread:
//
//   queued in the pool -> dispatched to a worker, with a lease -> running -> ended
//
// Its outcome is separate from those stages. Native code cannot be stopped, so at the deadline the
// caller gets DeadlineExceeded at once, and the call keeps its lease while it is interrupted. If it
// has not ended after the grace period, its interpreter is stuck, which the manager is told.
// Cancelling, shedding, a crash and a shutdown end a call in the same way, each with its own error.
//
// docs/internals/locks.md has the order of the runtime's locks.
#pragma once

#include <pyplex/manager.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/task_queue.h"
#include "base/timer.h"
#include "runtime/engine/host.h"
#include "runtime/scheduler/cancellation.h"
#include "runtime/scheduler/pool.h"

namespace pyplex::detail {

class ScheduledCall;

using Workers = std::vector<std::shared_ptr<Worker>>;

/// One for each manager. Handles share it, so it may outlive the manager, and then answers
/// ShutdownError. Any thread may call it.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  /// Throws std::system_error if its threads cannot start.
  explicit Scheduler(const InterpreterOptions& options);

  /// Empty at the deadline. A thread that holds a session never waits.
  std::optional<InterpreterSession> acquire(Deadline deadline);
  /// The session that this thread holds, else acquire().
  InterpreterSession reuseOrAcquire();
  /// The same, for one interpreter.
  InterpreterSession reuseOrAcquire(Worker& worker);

  /// Counts one more open stream, or throws QueueFull.
  void openStream();
  void closeStream() noexcept { openStreams_.fetch_sub(1); }

  /// The workers in rotation, by index. Empty once the pool has closed.
  Workers workers() const;
  ManagerStats stats() const;

  /// For after the pool has closed and its calls have had their time. It fails those that still
  /// need a timer or the host, and ends the scheduler's threads. Returns false if a callback is
  /// still running at the deadline.
  bool stop(Clock::time_point deadline) noexcept;

  /// Runs the host's code on a separate thread, so that the timer stays free to expire other calls.
  void notify(const std::function<void()>& task) noexcept;

  Host& host() const noexcept { return *host_; }
  const std::shared_ptr<Host>& sharedHost() const noexcept { return host_; }
  std::chrono::milliseconds gracePeriod() const noexcept { return gracePeriod_; }
  Pool& pool() noexcept { return pool_; }
  base::Timer& timer() noexcept { return timer_; }

  bool replacesCrashed() const noexcept { return replacesCrashed_; }

  /// These run when an interpreter becomes stuck, and when one has crashed. They must not block.
  /// Set them before any is started.
  std::function<void(const std::shared_ptr<Worker>&)> onStuck;
  std::function<void(const std::shared_ptr<Worker>&)> onCrash;

 private:
  friend class ScheduledCall;

  const std::shared_ptr<Host> host_;
  const std::chrono::milliseconds gracePeriod_;
  const bool replacesCrashed_;
  Pool pool_;
  base::Timer timer_;
  base::TaskThreads notifier_;
  std::atomic<std::uint64_t> missedDeadlines_{0};
  const std::size_t maxOpenStreams_;
  std::atomic<std::size_t> openStreams_{0};
  /// The calls that stop() must fail.
  CallList tracked_;
};

/// The session in which a model's call runs on its caller's thread: one that the thread holds, else
/// one that it waits for in the model's lane.
class Turn {
 public:
  Turn(Scheduler& scheduler, const Claim& claim);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  ThreadLease& lease() const noexcept;

 private:
  Pool& pool_;
  /// Only if it had to queue. A call that finds a free interpreter is not timed, which is faster.
  std::optional<BlockedThread> waiter_;
  Clock::time_point start_;
  std::optional<InterpreterSession> session_;
};

}  // namespace pyplex::detail
