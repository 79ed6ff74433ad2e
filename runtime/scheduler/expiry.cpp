// How a ScheduledCall ends early: its error, the interruption, and noticing that it is stuck.

#include <pyplex/errors.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "runtime/scheduler/scheduled_call.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {

void ScheduledCall::expire(Reason reason, Deadline allowedUntil) noexcept {
  const std::shared_ptr<ScheduledCall> self = shared_from_this();
  if (scheduler_->pool().cancel(*this, reason == Reason::TimedOut)) selfWhileQueued_.reset();
  std::unique_lock lock(mutex_);
  if (hasOutcome_) return;
  count(reason);
  if (request_.interrupt) request_.interrupt->set();
  // A call that is only dispatched shows a stuck interpreter too: something else blocks its thread.
  if (worker_ && reason != Reason::Crashed) {
    // Cancelling a long operator must not make an interpreter stuck sooner than waiting would.
    if (reason == Reason::Cancelled) allowedUntil = std::max(allowedUntil, request_.deadline);
    const Clock::duration left = allowedUntil ? *allowedUntil - Clock::now() : Clock::duration();
    const Clock::time_point due = base::fromNow(scheduler_->gracePeriod_) +
                                  std::clamp<Clock::duration>(left, {}, base::kForever);
    catchAll([&] {
      scheduler_->timer().schedule(due, [weak = weak_from_this()] {
        if (const auto late = weak.lock()) late->reportIfStuck();
      });
    });
    // Interrupting needs the GIL, which native code may keep for any time, so it gets a thread of
    // its own. If there is none to be had, the call is only reported.
    if (stage_ == Stage::Running && request_.interrupt) {
      catchAll([&] {
        std::thread([self, worker = worker_] { self->interruptUntilEnded(*worker); }).detach();
      });
    }
  }
  const std::function<void()> onExpired = std::exchange(request_.onExpired, nullptr);
  const std::exception_ptr error = catchAll([&] { throwFor(reason); });
  deliver(std::move(lock), {}, error, false);
  if (onExpired) catchAll(onExpired);
}

void ScheduledCall::abandon() noexcept {
  expire(Reason::Crashed);
  markEnded();
}

void ScheduledCall::count(Reason reason) const noexcept {
  if (!request_.isCounted) return;
  if (reason == Reason::TimedOut || reason == Reason::Shed) {
    scheduler_->missedDeadlines_.fetch_add(1);
  }
  if (!request_.lane) return;
  if (reason == Reason::Shed) request_.lane->shed.fetch_add(1);
  if (reason == Reason::Cancelled) request_.lane->cancelled.fetch_add(1);
}

void ScheduledCall::throwFor(Reason reason) const {
  const std::string when = started_ ? "while it was running" : "before it could start";
  switch (reason) {
    case Reason::TimedOut:
      throw DeadlineExceeded("the call's deadline passed " + when);
    case Reason::Cancelled:
      throw Cancelled("the call was cancelled " + when);
    case Reason::Shed:
      throw Overloaded(
          "the interpreters are too busy for the call to finish by its deadline, so it was refused "
          "before it could start");
    case Reason::Crashed:
      if (worker_) throw InterpreterCrashed(worker_->describeCrash());
      break;
    case Reason::Shutdown:
      break;
  }
  throwShutdown();
}

void ScheduledCall::interruptUntilEnded(Worker& worker) noexcept {
  // Watching slows Python down, and a quick call has ended by then anyway.
  constexpr std::chrono::milliseconds kDelay{2};
  constexpr std::chrono::milliseconds kRetry{50};
  const auto hasEnded = [this] { return stage_ == Stage::Ended; };
  const auto watch = [&](bool isOn) {
    return !catchAll([&] {
      const CallbackScope scope(worker);
      worker.watchForInterrupt(*request_.interrupt, isOn);
    });
  };
  std::unique_lock lock(mutex_);
  for (auto wait = kDelay; !changed_.wait_for(lock, wait, hasEnded); wait = kRetry) {
    lock.unlock();
    const bool isWatching = watch(true);
    lock.lock();
    if (!isWatching) continue;
    changed_.wait(lock, hasEnded);
    lock.unlock();
    watch(false);
    return;
  }
}

void ScheduledCall::reportIfStuck() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Worker> worker = worker_;
  if (!worker) return;
  isStuck_ = true;
  const bool isFirst = worker->slot().stuckCalls.fetch_add(1) == 0;
  if (isFirst) worker->slot().stuckSince.store(Clock::now());
  const auto time = started_ ? std::optional(Clock::now() - *started_) : std::nullopt;
  lock.unlock();
  // It may never end, and must not count against its model's limit or share meanwhile.
  scheduler_->pool().endTurn(*this, time, true);
  if (!isFirst) return;
  scheduler_->pool().noteStuck();
  report(LogLevel::Error, *worker,
         "is stuck: a call has not stopped after its deadline and the grace period. It is out of "
         "rotation until the call returns");
  if (scheduler_->onStuck) catchAll([&] { scheduler_->onStuck(worker); });
}

void ScheduledCall::report(LogLevel level, const Worker& worker, const char* text) const noexcept {
  catchAll([&] {
    const LogRecord record{level, worker.index(), "pyplex",
                           "interpreter " + std::to_string(worker.index()) + " " + text};
    scheduler_->notify([host = scheduler_->sharedHost(), record] { host->log(record); });
  });
}

}  // namespace pyplex::detail
