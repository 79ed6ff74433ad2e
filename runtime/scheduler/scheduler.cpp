#include "runtime/scheduler/scheduler.h"

#include <utility>

#include "runtime/scheduler/scheduled_call.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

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
      replacesCrashed_(options.crashes.maxReplacements != 0),
      pool_(options.sessionsPerInterpreter, options.maxQueuedCalls),
      maxOpenStreams_(options.maxOpenStreams) {}

std::optional<InterpreterSession> Scheduler::acquire(Deadline deadline) {
  host_->requireNoFork();
  ThreadLease* held = ThreadLease::find(*this);
  Seat* seat = held != nullptr ? pool_.tryTake(held->worker().index())
                               : pool_.take({}, ThreadLease::preferredIndex(), deadline);
  if (seat != nullptr) return ThreadLease::adopt(*this, *seat);
  if (held != nullptr) return held->share();
  return std::nullopt;
}

InterpreterSession Scheduler::reuseOrAcquire() {
  if (ThreadLease* held = ThreadLease::find(*this)) return held->share();
  host_->requireNoFork();
  return ThreadLease::adopt(*this, *pool_.take({}, ThreadLease::preferredIndex(), {}));
}

InterpreterSession Scheduler::reuseOrAcquire(Worker& worker) {
  if (ThreadLease* held = ThreadLease::find(worker)) return held->share();
  host_->requireNoFork();
  return ThreadLease::adopt(*this, *pool_.take(worker.slot().seats, 0, {}));
}

void Scheduler::openStream() {
  if (openStreams_.fetch_add(1) < maxOpenStreams_) return;
  closeStream();
  throw QueueFull(std::to_string(maxOpenStreams_) + " streams are already open (maxOpenStreams)");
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
  stats.openStreams = openStreams_.load();
  const PyplexRegionCounts regions = host_->totalRegionCounts();
  stats.compiledCalls = regions.compiled;
  stats.eagerFallbacks = regions.eager;
  return stats;
}

bool Scheduler::stop(Clock::time_point deadline) noexcept {
  while (const auto call = tracked_.take()) call->expire(ScheduledCall::Reason::Shutdown);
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

Turn::Turn(Scheduler& scheduler, const Claim& claim) : pool_(scheduler.pool()) {
  if (ThreadLease* held = ThreadLease::find(scheduler)) {
    session_ = held->share();
    return;
  }
  scheduler.host().requireNoFork();
  if (Seat* seat = pool_.tryTakeFor(*claim.lane, ThreadLease::preferredIndex())) {
    session_ = ThreadLease::adopt(scheduler, *seat);
    return;
  }
  waiter_.emplace().claim = claim;
  pool_.enqueue(*waiter_, {}, false);
  claim.lane->queued.fetch_add(1, std::memory_order_relaxed);
  Seat* seat = *waiter_->wait(std::nullopt);
  claim.lane->queued.fetch_sub(1, std::memory_order_relaxed);
  if (seat == nullptr) throwShutdown();
  start_ = Clock::now();
  try {
    session_ = ThreadLease::adopt(scheduler, *seat);
  } catch (...) {
    pool_.endTurn(*waiter_, std::nullopt, false);
    throw;
  }
}

Turn::~Turn() {
  if (waiter_) pool_.endTurn(*waiter_, Clock::now() - start_, false);
}

ThreadLease& Turn::lease() const noexcept { return *Access::lease(*session_); }

}  // namespace pyplex::detail
