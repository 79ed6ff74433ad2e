#include "runtime/scheduler/scheduled_call.h"

#include <pyplex/errors.h>

#include <utility>

#include "base/spinner.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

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
      hasCallback_(static_cast<bool>(done)),
      whose_(whose),
      request_(std::move(request)),
      wanted_(request_.seat != nullptr ? request_.seat->slot->worker : std::weak_ptr<Worker>()),
      done_(std::move(done)) {
  scheduler.host().requireNoFork();
  const bool canEndEarly =
      request_.deadline || request_.runLimit || request_.cancellation || whose == Callback::Hosts;
  if (canEndEarly && request_.work && !request_.interrupt) {
    request_.interrupt = std::make_shared<InterruptFlag>();
  }
  claim = {request_.lane.get(), request_.kind,       request_.priority,
           request_.finishBy,   request_.skipsStuck, request_.opensStream};
  countsAsQueued_ = request_.lane && request_.isCounted;
  if (countsAsQueued_) request_.lane->queued.fetch_add(1, std::memory_order_relaxed);
}

ScheduledCall::~ScheduledCall() {
  leaveQueueCount();
  if (tracked_) scheduler_->tracked_.remove(*tracked_);
  if (cancellable_) Access::state(*request_.cancellation).calls.remove(*cancellable_);
}

std::shared_ptr<ScheduledCall> ScheduledCall::submit(Scheduler& scheduler, CallRequest request,
                                                     ResultCallback done, Callback whose) {
  auto call =
      std::make_shared<ScheduledCall>(scheduler, std::move(request), std::move(done), whose);
  try {
    if (call->request_.interrupt) call->tracked_ = scheduler.tracked_.add(call);
    call->watchCancellation();
    call->enqueue(call->request_.seat == nullptr && call->request_.isCounted);
  } catch (...) {
    // A shutdown may have found the tracked call already. Then `done` has the only outcome.
    if (call->withdraw()) throw;
    return call;
  }
  // The call is on its way, so this must not throw. Without a timer it merely ends late.
  catchAll([&] { call->watchDeadline(call->request_.deadline); });
  return call;
}

std::shared_ptr<ScheduledCall> ScheduledCall::start(Scheduler& scheduler, CallRequest request) {
  const Seat* wanted = request.seat;
  auto call =
      std::make_shared<ScheduledCall>(scheduler, std::move(request), nullptr, Callback::Ours);
  call->watchCancellation();
  const ThreadLease* held =
      wanted != nullptr ? ThreadLease::find(*wanted) : ThreadLease::find(scheduler);
  if (held == nullptr) {
    call->enqueue(false);
    return call;
  }
  held->requireSeat();
  Worker& worker = held->worker();
  if (!held->isInsideInterpreter() || call->request_.thread) {
    // A lease of its own keeps the interpreter out of rotation if the call outlasts the session.
    if (!Pool::retain(held->seat())) worker.throwClosed();
    call->wake(&held->seat());
    return call;
  }
  if (call->request_.deadline) {
    // This thread will be busy with the work, so the timer has to expire it.
    call->tracked_ = scheduler.tracked_.add(call);
    call->watchDeadline(call->request_.deadline);
  }
  call->markDispatched(worker.shared());
  if (!Pool::retain(held->seat())) {
    call->markEnded();
    throwShutdown();
  }
  call->run(held->seat());
  return call;
}

std::shared_ptr<ScheduledCall> ScheduledCall::defer(Scheduler& scheduler, CallRequest request,
                                                    ResultCallback done) {
  auto call = std::make_shared<ScheduledCall>(scheduler, std::move(request), std::move(done),
                                              Callback::Hosts);
  call->stage_ = Stage::Deferred;
  try {
    call->tracked_ = scheduler.tracked_.add(call);
    call->watchCancellation();
    call->watchDeadline(call->request_.deadline);
  } catch (...) {
    if (call->withdraw()) throw;
  }
  return call;
}

void ScheduledCall::markStarted() noexcept {
  const std::lock_guard lock(mutex_);
  started_ = Clock::now();
  leaveQueueCount();
}

void ScheduledCall::leaveQueueCount() noexcept {
  if (std::exchange(countsAsQueued_, false)) {
    request_.lane->queued.fetch_sub(1, std::memory_order_relaxed);
  }
}

bool ScheduledCall::withdraw() noexcept {
  ResultCallback dropped;
  std::unique_lock lock(mutex_);
  if (hasOutcome_) return false;
  dropped.swap(done_);
  deliver(std::move(lock), {}, nullptr, true);
  return true;
}

void ScheduledCall::enqueue(bool bounded) {
  if (hasOutcome()) return;
  selfWhileQueued_ = shared_from_this();
  try {
    const WantedSeats wanted(request_.seat, request_.seat != nullptr ? 1 : 0);
    scheduler_->pool().enqueue(*this, wanted, bounded);
  } catch (...) {
    selfWhileQueued_.reset();
    throw;
  }
}

void ScheduledCall::watchCancellation() {
  if (!request_.cancellation) return;
  cancellable_ = Access::state(*request_.cancellation).calls.add(weak_from_this());
  if (request_.cancellation->isCancelled()) expire(Reason::Cancelled);
}

void ScheduledCall::watchDeadline(Deadline deadline) {
  if (!deadline) return;
  const std::lock_guard lock(mutex_);
  if (hasOutcome_ || (ticket_ && ticket_->first <= *deadline)) return;
  base::Timer& timer = scheduler_->timer();
  const auto ticket =
      timer.schedule(*deadline, [self = shared_from_this()] { self->expire(Reason::TimedOut); });
  if (const auto later = std::exchange(ticket_, ticket)) timer.cancel(*later);
}

void ScheduledCall::wake(Seat* seat) noexcept {
  const std::shared_ptr<ScheduledCall> self = shared_from_this();
  selfWhileQueued_.reset();
  if (wasShed()) return expire(Reason::Shed);
  const std::exception_ptr error = catchAll([&] {
    const std::shared_ptr<Worker> worker = seat != nullptr ? seat->slot->worker.lock() : nullptr;
    // A stream's next step, say, has been waiting for an interpreter that is no more.
    const std::shared_ptr<Worker> wanted = wanted_.lock();
    if (!worker && wanted && !request_.skipsStuck) wanted->throwClosed();
    if (!worker || !markDispatched(worker)) throwShutdown();
    base::TaskQueue& tasks = request_.thread ? *request_.thread->queue() : worker->tasks(*seat);
    if (worker->hasCrashed() || !tasks.post([self, seat] { self->run(*seat); })) {
      worker->throwClosed();
    }
  });
  if (!error) return;
  markEnded();
  if (seat != nullptr) scheduler_->pool().release(*seat);
  finish({}, error);
}

bool ScheduledCall::markDispatched(std::shared_ptr<Worker> worker) {
  const std::lock_guard lock(mutex_);
  if (worker->options().crashes.contain) inWorker_ = worker->calls().add(weak_from_this());
  stage_ = Stage::Dispatched;
  worker_ = std::move(worker);
  return !hasOutcome_;
}

void ScheduledCall::run(Seat& leased) noexcept {
  std::optional<InterpreterSession> session;
  std::optional<CallbackScope> scope;
  Value result;
  const std::exception_ptr error = catchAll([&] {
    session = ThreadLease::adopt(*scheduler_, leased);
    ThreadLease& lease = leaseOf(*session);
    scope.emplace(lease.worker());
    const Clock::time_point now = Clock::now();
    if (request_.deadline && now >= *request_.deadline) expire(Reason::TimedOut);
    if (request_.runLimit) watchDeadline(base::fromNow(*request_.runLimit));
    Work work;
    {
      const std::lock_guard lock(mutex_);
      if (hasOutcome_) return;
      stage_ = Stage::Running;
      started_ = now;
      leaveQueueCount();
      work.swap(request_.work);
    }
    PyplexInterruptTarget* outer = std::exchange(lease.interruptTarget, request_.interrupt.get());
    const std::exception_ptr failure =
        catchAll([&] { result = work(lease, request_.interrupt.get()); });
    lease.interruptTarget = outer;
    if (failure) std::rethrow_exception(failure);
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
  if (const auto position = std::exchange(inWorker_, std::nullopt))
    worker->calls().remove(*position);
  const bool hasRecovered =
      std::exchange(isStuck_, false) && worker->slot().stuckCalls.fetch_sub(1) == 1;
  const bool wasCutShort = hasOutcome_;
  const auto time = started_ ? std::optional(Clock::now() - *started_) : std::nullopt;
  // Only interruptUntilEnded waits for this.
  if (hasOutcome_) changed_.notify_all();
  lock.unlock();
  scheduler_->pool().endTurn(*this, time, wasCutShort);
  if (hasRecovered && !worker->hasCrashed()) {
    report(LogLevel::Warning, *worker, "has finished its late call");
  }
}

Value ScheduledCall::wait() {
  // If this thread is inside a call, the other session may have to wait for that at the gate.
  const ThreadLease* own = request_.seat != nullptr ? ThreadLease::find(*scheduler_) : nullptr;
  const ModelGate::Pass aside = own != nullptr && &own->seat() != request_.seat
                                    ? own->passGate(0, ModelGate::Purpose::StepAside)
                                    : ModelGate::Pass();
  thread_local base::Spinner spinner;
  spinner.spinUntil([this] { return isDelivered_.load(std::memory_order_relaxed); });
  std::unique_lock lock(mutex_);
  const auto isOver = [this] { return hasOutcome_; };
  if (request_.deadline && !changed_.wait_until(lock, *request_.deadline, isOver)) {
    lock.unlock();
    expire(Reason::TimedOut);
    lock.lock();
  }
  changed_.wait(lock, isOver);
  if (worker_) {
    if (ThreadLease* held = ThreadLease::find(*worker_)) held->stopRunningHere();
  }
  if (error_) std::rethrow_exception(error_);
  return std::move(result_);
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
  leaveQueueCount();
  std::shared_ptr<CallTimes> times = std::move(request_.times);
  if (times) {
    const Clock::time_point now = Clock::now();
    *times = {started_.value_or(now) - created_,
              started_ ? std::optional(now - *started_) : std::nullopt};
  }
  Work neverStarted = std::exchange(request_.work, nullptr);
  std::shared_ptr<const void> kept = std::move(request_.keepAlive);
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
  times = nullptr;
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
