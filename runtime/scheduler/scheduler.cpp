#include "runtime/scheduler/scheduler.h"

#include <utility>

#include "runtime/scheduler/scheduled_call.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {
namespace {

/// Runs the callbacks that wait behind one that blocks, so that they run before the manager has
/// gone. Any of them may block too, so each gets a thread of its own and a short wait. If several
/// do block, the rest are left to the queue's own thread: a callback must run once, even if late.
void runWaitingCallbacks(const std::shared_ptr<base::TaskQueue>& closedQueue) {
  constexpr int kMaxBlocked = 4;
  constexpr std::chrono::milliseconds kWait{100};
  for (int blocked = 0; blocked < kMaxBlocked && !closedQueue->isEmpty();) {
    base::TaskThreads spare;
    spare.post([closedQueue] { closedQueue->serveOne(); });
    if (!spare.finish(base::fromNow(kWait))) ++blocked;
  }
}

}  // namespace

Scheduler::Scheduler(const InterpreterOptions& options)
    : host_(std::make_shared<Host>(options.logger)),
      gracePeriod_(options.gracePeriod),
      pool_(options.sessionsPerInterpreter, options.maxQueuedCalls) {}

std::optional<InterpreterSession> Scheduler::acquire(Deadline deadline) {
  host_->requireNoFork();
  ThreadLease* held = ThreadLease::find(*this);
  Slot* slot = held != nullptr ? pool_.tryTake(held->worker().index())
                               : pool_.take(nullptr, ThreadLease::preferredIndex(), deadline);
  if (slot != nullptr) return ThreadLease::adopt(*this, *slot);
  if (held != nullptr) return held->share();
  return std::nullopt;
}

InterpreterSession Scheduler::reuseOrAcquire() {
  if (ThreadLease* held = ThreadLease::find(*this)) return held->share();
  host_->requireNoFork();
  return ThreadLease::adopt(*this, *pool_.take(nullptr, ThreadLease::preferredIndex(), {}));
}

InterpreterSession Scheduler::reuseOrAcquire(Worker& worker) {
  if (ThreadLease* held = ThreadLease::find(worker)) return held->share();
  host_->requireNoFork();
  return ThreadLease::adopt(*this, *pool_.take(&worker.slot(), 0, {}));
}

Workers Scheduler::workers() const {
  Workers workers;
  for (const Slot* slot : pool_.rotation()) {
    if (auto worker = slot->worker.lock()) workers.push_back(std::move(worker));
  }
  return workers;
}

ManagerStats Scheduler::stats() const {
  ManagerStats stats = pool_.stats();
  stats.deadlinesExceeded = missedDeadlines_.load(std::memory_order_relaxed);
  const PyplexRegionCounts regions = host_->totalRegionCounts();
  stats.compiledCalls = regions.compiled;
  stats.eagerFallbacks = regions.eager;
  return stats;
}

bool Scheduler::stop(Clock::time_point deadline) noexcept {
  while (const auto call = takeTracked()) call->expire(ScheduledCall::Reason::Shutdown);
  timer_.stop();
  if (notifier_.finish(deadline)) return true;
  catchAll([this] { runWaitingCallbacks(notifier_.queue()); });
  return false;
}

void Scheduler::notify(const std::function<void()>& task) noexcept {
  bool isPosted = false;
  catchAll([&] { isPosted = notifier_.post(task); });
  if (!isPosted) task();
}

Scheduler::CallList::iterator Scheduler::track(std::weak_ptr<ScheduledCall> call) {
  const std::lock_guard lock(mutex_);
  return tracked_.insert(tracked_.end(), std::move(call));
}

void Scheduler::untrack(CallList::iterator position) noexcept {
  const std::lock_guard lock(mutex_);
  tracked_.erase(position);
}

std::shared_ptr<ScheduledCall> Scheduler::takeTracked() noexcept {
  const std::lock_guard lock(mutex_);
  for (std::weak_ptr<ScheduledCall>& entry : tracked_) {
    if (auto call = std::exchange(entry, {}).lock()) return call;
  }
  return nullptr;
}

}  // namespace pyplex::detail
