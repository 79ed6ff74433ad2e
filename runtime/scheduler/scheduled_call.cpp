#include "runtime/scheduler/scheduled_call.h"

#include <pyplex/errors.h>

#include <thread>
#include <utility>

#include "base/spinner.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {
namespace {

void callBack(Host& host, const ResultCallback& done, Value result,
              const std::exception_ptr& error) noexcept {
  const Host::Call call(host);
  if (!catchAll([&] { done(std::move(result), error); })) return;
  catchAll([&] { host.log({LogLevel::Error, 0, "pyplex", "a call's callback threw"}); });
}

}  // namespace

ResultCallback callbackFor(std::future<Value>& future) {
  const auto promise = std::make_shared<std::promise<Value>>();
  future = promise->get_future();
  return [promise](Value result, const std::exception_ptr& error) {
    if (error) return promise->set_exception(error);
    promise->set_value(std::move(result));
  };
}

ScheduledCall::ScheduledCall(Scheduler& scheduler, CallRequest request, ResultCallback done,
                             Callback whose)
    : scheduler_(scheduler.shared_from_this()),
      deadline_(request.deadline),
      thread_(std::move(request.thread)),
      hasCallback_(static_cast<bool>(done)),
      whose_(whose),
      work_(std::move(request.work)),
      keepAlive_(std::move(request.keepAlive)),
      done_(std::move(done)) {
  scheduler.host().requireNoFork();
  if (request.skipsStuck) skipIfStuck();
}

ScheduledCall::~ScheduledCall() {
  if (tracked_) scheduler_->untrack(*tracked_);
}

void ScheduledCall::submit(Scheduler& scheduler, CallRequest request, ResultCallback done,
                           Callback whose) {
  Worker* wanted = request.worker;
  const auto call =
      std::make_shared<ScheduledCall>(scheduler, std::move(request), std::move(done), whose);
  if (call->isInterruptible()) call->tracked_ = scheduler.track(call);
  try {
    call->enqueue(wanted, wanted == nullptr);
  } catch (...) {
    // A shutdown may have found the tracked call already. Then `done` has the only outcome.
    if (call->withdraw()) throw;
    return;
  }
  // The call is on its way, so this must not throw. Without a timer it merely ends late.
  catchAll([&] { call->watchDeadline(); });
}

std::shared_ptr<ScheduledCall> ScheduledCall::start(Scheduler& scheduler, CallRequest request) {
  Worker* wanted = request.worker;
  auto call =
      std::make_shared<ScheduledCall>(scheduler, std::move(request), nullptr, Callback::Ours);
  const ThreadLease* held =
      wanted != nullptr ? ThreadLease::find(*wanted) : ThreadLease::find(scheduler);
  if (held == nullptr) {
    call->enqueue(wanted, false);
    return call;
  }
  Worker& worker = held->worker();
  const bool runsHere = held->isInsideInterpreter() && !call->thread_;
  if (runsHere && call->deadline_) {
    // This thread will be busy with the work, so the timer has to expire it.
    call->tracked_ = scheduler.track(call);
    call->watchDeadline();
  }
  // A lease of its own keeps the interpreter out of rotation if the call outlasts the session.
  if (!Pool::retain(worker.slot())) throwShutdown();
  if (runsHere) {
    call->markDispatched(worker.shared());
    call->run(worker.slot());
  } else {
    call->wake(&worker.slot());
  }
  return call;
}

std::shared_ptr<ScheduledCall> ScheduledCall::defer(Scheduler& scheduler, Deadline deadline,
                                                    ResultCallback done) {
  auto call = std::make_shared<ScheduledCall>(scheduler, CallRequest{nullptr, deadline},
                                              std::move(done), Callback::Hosts);
  call->stage_ = Stage::Deferred;
  call->tracked_ = scheduler.track(call);
  call->watchDeadline();
  return call;
}

bool ScheduledCall::withdraw() noexcept {
  ResultCallback dropped;
  std::unique_lock lock(mutex_);
  if (hasOutcome_) return false;
  dropped.swap(done_);
  deliver(std::move(lock), {}, nullptr, true);
  return true;
}

void ScheduledCall::enqueue(Worker* wanted, bool bounded) {
  selfWhileQueued_ = shared_from_this();
  try {
    scheduler_->pool().enqueue(*this, wanted != nullptr ? &wanted->slot() : nullptr, bounded);
  } catch (...) {
    selfWhileQueued_.reset();
    throw;
  }
}

void ScheduledCall::watchDeadline() {
  if (!deadline_) return;
  const std::lock_guard lock(mutex_);
  if (hasOutcome_) return;
  ticket_ = scheduler_->timer().schedule(
      *deadline_, [self = shared_from_this()] { self->expire(Reason::TimedOut); });
}

void ScheduledCall::wake(Slot* slot) noexcept {
  const std::shared_ptr<ScheduledCall> self = shared_from_this();
  selfWhileQueued_.reset();
  const std::exception_ptr error = catchAll([&] {
    const std::shared_ptr<Worker> worker = slot != nullptr ? slot->worker.lock() : nullptr;
    if (!worker || !markDispatched(worker)) throwShutdown();
    base::TaskQueue& tasks = thread_ ? *thread_->queue() : worker->tasks();
    if (!tasks.post([self, slot] { self->run(*slot); })) throwShutdown();
  });
  if (!error) return;
  markEnded();
  if (slot != nullptr) scheduler_->pool().release(*slot);
  finish({}, error);
}

bool ScheduledCall::markDispatched(std::shared_ptr<Worker> worker) noexcept {
  const std::lock_guard lock(mutex_);
  stage_ = Stage::Dispatched;
  worker_ = std::move(worker);
  return !hasOutcome_;
}

void ScheduledCall::run(Slot& leased) noexcept {
  std::optional<InterpreterSession> session;
  std::optional<CallbackScope> scope;
  Value result;
  const std::exception_ptr error = catchAll([&] {
    session = ThreadLease::adopt(*scheduler_, leased);
    ThreadLease& lease = leaseOf(*session);
    scope.emplace(lease.worker());
    if (deadline_ && Clock::now() >= *deadline_) expire(Reason::TimedOut);
    Work work;
    {
      const std::lock_guard lock(mutex_);
      if (hasOutcome_) return;
      stage_ = Stage::Running;
      work.swap(work_);
    }
    result = work(lease, isInterruptible() ? &interruptTarget_ : nullptr);
  });
  markEnded();
  // A callback runs inside the session, so that a call that it makes has an interpreter and does
  // not queue behind work for this very thread. A waiting thread should find this one free.
  if (!hasCallback_) {
    scope.reset();
    session.reset();
  }
  finish(std::move(result), error);
}

void ScheduledCall::markEnded() noexcept {
  std::unique_lock lock(mutex_);
  stage_ = Stage::Ended;
  const std::shared_ptr<Worker> worker = std::exchange(worker_, nullptr);
  const bool hasRecovered = isStuck_ && worker->slot().stuckCalls.fetch_sub(1) == 1;
  // Only interruptUntilEnded waits for this.
  if (hasOutcome_) changed_.notify_all();
  lock.unlock();
  if (hasRecovered) report(LogLevel::Warning, *worker, "has finished its late call");
}

Value ScheduledCall::wait() {
  thread_local base::Spinner spinner;
  spinner.spinUntil([this] { return isDelivered_.load(std::memory_order_relaxed); });
  std::unique_lock lock(mutex_);
  const auto hasOutcome = [this] { return hasOutcome_; };
  if (deadline_ && !changed_.wait_until(lock, *deadline_, hasOutcome)) {
    lock.unlock();
    expire(Reason::TimedOut);
    if (ThreadLease* held = ThreadLease::find(*scheduler_)) held->stopRunningHere();
    lock.lock();
  }
  changed_.wait(lock, hasOutcome);
  if (error_) std::rethrow_exception(error_);
  return std::move(result_);
}

void ScheduledCall::expire(Reason reason) noexcept {
  const std::shared_ptr<ScheduledCall> self = shared_from_this();
  if (scheduler_->pool().cancel(*this)) selfWhileQueued_.reset();
  std::unique_lock lock(mutex_);
  if (hasOutcome_) return;
  if (reason == Reason::TimedOut) scheduler_->missedDeadlines_.fetch_add(1);
  // A call that is only dispatched shows a stuck interpreter too: something else blocks its thread.
  if (worker_) {
    catchAll([&] {
      scheduler_->timer().schedule(base::fromNow(scheduler_->gracePeriod_),
                                   [self] { self->reportIfStuck(); });
    });
  }
  const bool isRunning = stage_ == Stage::Running;
  if (isRunning) {
    // Interrupting needs the GIL, which native code may keep for any time, so it gets a thread of
    // its own. If there is none to be had, the call is only reported.
    catchAll([&] {
      std::thread([self, worker = worker_] { self->interruptUntilEnded(*worker); }).detach();
    });
  }
  const std::exception_ptr error = catchAll([&] {
    if (reason == Reason::Shutdown) throwShutdown();
    if (stage_ == Stage::Deferred) throw DeadlineExceeded("the call's deadline passed");
    throw DeadlineExceeded(isRunning ? "the call's deadline passed while it was running"
                                     : "the call's deadline passed before it could start");
  });
  deliver(std::move(lock), {}, error, false);
}

void ScheduledCall::interruptUntilEnded(Worker& worker) noexcept {
  // The time that a `finally` block gets before the next interruption.
  constexpr std::chrono::milliseconds kInterval{50};
  const auto hasEnded = [this] { return stage_ == Stage::Ended; };
  std::unique_lock lock(mutex_);
  while (!hasEnded()) {
    lock.unlock();
    catchAll([&] {
      const CallbackScope scope(worker);
      worker.interrupt(interruptTarget_);
    });
    lock.lock();
    changed_.wait_for(lock, kInterval, hasEnded);
  }
}

void ScheduledCall::reportIfStuck() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Worker> worker = worker_;
  if (!worker) return;
  isStuck_ = true;
  if (worker->slot().stuckCalls.fetch_add(1) != 0) return;
  worker->slot().stuckSince.store(Clock::now());
  lock.unlock();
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

void ScheduledCall::finish(Value result, std::exception_ptr error) noexcept {
  std::unique_lock lock(mutex_);
  if (!hasOutcome_) deliver(std::move(lock), std::move(result), std::move(error), true);
}

void ScheduledCall::deliver(std::unique_lock<std::mutex> lock, Value result,
                            std::exception_ptr error, bool mayBlock) noexcept {
  // Entered under the lock, so that a shutdown either expires this call or waits for its callback.
  std::optional<Host::Call> delivering;
  if (whose_ == Callback::Hosts) delivering.emplace(scheduler_->host());
  hasOutcome_ = true;
  const std::optional<base::Timer::Ticket> ticket = ticket_;
  Work neverStarted = std::exchange(work_, nullptr);
  std::shared_ptr<const void> kept = std::move(keepAlive_);
  const ResultCallback done = std::exchange(done_, nullptr);
  if (!done) {
    result_ = std::exchange(result, {});
    error_ = error;
  }
  lock.unlock();
  isDelivered_.store(true, std::memory_order_relaxed);
  changed_.notify_all();
  neverStarted = nullptr;
  kept = nullptr;
  if (ticket) scheduler_->timer().cancel(*ticket);
  if (!done) return;

  const auto handOver = [&] {
    scheduler_->notify(
        [host = scheduler_->sharedHost(), done, error] { callBack(*host, done, {}, error); });
  };
  if (mayBlock || whose_ == Callback::Ours || catchAll(handOver)) {
    callBack(scheduler_->host(), done, std::move(result), error);
  }
}

}  // namespace pyplex::detail
