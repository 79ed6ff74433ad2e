#include "runtime/job.h"

#include <pyplex/errors.h>

#include <thread>
#include <utility>

#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"

namespace pyplex::detail {
namespace {

/// The time that a `finally` block gets before the next interruption.
constexpr std::chrono::milliseconds kInterruptInterval{50};

template <typename Function>
std::exception_ptr catchAll(Function function) noexcept {
  try {
    function();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void report(Core& core, LogLevel level, std::size_t index, const char* text) noexcept {
  catchAll([&] {
    const LogRecord record{level, index, "pyplex",
                           "interpreter " + std::to_string(index) + " " + text};
    core.notify([shared = core.shared_from_this(), record] { shared->log(record); });
  });
}

}  // namespace

Job::Job(Core& core, Work work, Deadline deadline, ResultCallback done)
    : core_(core.shared_from_this()),
      deadline_(deadline),
      hasCallback_(static_cast<bool>(done)),
      work_(std::move(work)),
      done_(std::move(done)) {
  core.home().require();
}

void Job::submit(Core& core, Work work, Deadline deadline, ResultCallback done, bool isQuick) {
  const auto job = std::make_shared<Job>(core, std::move(work), deadline, std::move(done));
  job->isQuick_ = isQuick;
  job->enqueue(nullptr, true);
  // The job is on its way, so this must not throw. Without a timer it merely ends late.
  catchAll([&] { job->watchDeadline(); });
}

std::shared_ptr<Job> Job::start(Core& core, Instance* wanted, Work work, Deadline deadline,
                                std::shared_ptr<TaskQueue> thread) {
  auto job = std::make_shared<Job>(core, std::move(work), deadline, nullptr);
  job->thread_ = std::move(thread);
  const Hold* held = wanted != nullptr ? Hold::find(*wanted) : Hold::find(core);
  if (held == nullptr) {
    job->enqueue(wanted != nullptr ? &wanted->slot() : nullptr, false);
    return job;
  }
  // A lease of its own keeps the interpreter out of rotation if the job outlasts the session.
  Slot& slot = held->instance().slot();
  const bool runsHere = held->isGuest() && !job->thread_;
  if (runsHere) job->watchDeadline();
  if (!Pool::retain(slot)) throwShutdown();
  if (runsHere) {
    job->run(slot);
  } else {
    job->wake(&slot);
  }
  return job;
}

void Job::enqueue(Slot* wanted, bool bounded) {
  selfWhileQueued_ = shared_from_this();
  try {
    core_->pool().enqueue(*this, wanted, bounded);
  } catch (...) {
    selfWhileQueued_.reset();
    throw;
  }
}

void Job::wake(Slot* slot) noexcept {
  const std::shared_ptr<Job> self = shared_from_this();
  selfWhileQueued_.reset();
  const std::exception_ptr error = catchAll([&] {
    const std::shared_ptr<Instance> instance = slot != nullptr ? slot->instance.lock() : nullptr;
    const auto task = [self, slot] { self->run(*slot); };
    if (!instance || !(thread_ ? thread_->post(task) : instance->post(task))) throwShutdown();
  });
  if (!error) return;
  if (slot != nullptr) core_->pool().release(*slot);
  finish({}, error);
}

void Job::run(Slot& leased) noexcept {
  std::optional<InterpreterSession> session;
  std::optional<Guest> guest;
  Value result;
  const std::exception_ptr error = catchAll([&] {
    session = Hold::adopt(*core_, leased);
    guest.emplace(holdOf(*session).instance());
    result = runWork(*session);
  });
  leaveInterpreter();
  // A callback runs inside the session, so that a call that it makes has an interpreter and does
  // not queue behind work for this very thread. A waiting thread should find this one free.
  if (!hasCallback_) {
    guest.reset();
    session.reset();
  }
  finish(std::move(result), error);
}

Value Job::runWork(InterpreterSession& session) {
  if (deadline_ && Clock::now() >= *deadline_) expire();
  Work work;
  {
    const std::lock_guard lock(mutex_);
    if (finished_) return {};
    runningOn_ = holdOf(session).instance().shared_from_this();
    work.swap(work_);
  }
  return work(session, deadline_ ? &interruptTarget_ : nullptr);
}

void Job::leaveInterpreter() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Instance> instance = std::exchange(runningOn_, nullptr);
  if (finished_) changed_.notify_all();
  if (!stuck_) return;
  instance->slot().stuckCalls.fetch_sub(1);
  lock.unlock();
  report(*core_, LogLevel::Warning, instance->index(), "has finished its late call");
}

Value Job::wait() {
  std::unique_lock lock(mutex_);
  const auto done = [this] { return finished_; };
  if (deadline_ && !changed_.wait_until(lock, *deadline_, done)) {
    lock.unlock();
    expire();
    if (Hold* held = Hold::find(*core_)) held->stopRunningHere();
    lock.lock();
  }
  changed_.wait(lock, done);
  if (error_) std::rethrow_exception(error_);
  return std::move(result_);
}

void Job::watchDeadline() {
  const std::lock_guard lock(mutex_);
  if (!deadline_ || finished_) return;
  ticket_ = core_->timer().schedule(*deadline_, [self = shared_from_this()] { self->expire(); });
}

void Job::expire() noexcept {
  const std::shared_ptr<Job> self = shared_from_this();
  if (core_->pool().cancel(*this)) selfWhileQueued_.reset();
  std::unique_lock lock(mutex_);
  if (finished_) return;
  const std::shared_ptr<Instance> instance = runningOn_;
  core_->countMissedDeadline();
  if (instance) {
    // Interrupting needs the GIL, which native code may keep for any time, so it gets a thread of
    // its own. If there is none to be had, the call is only reported.
    catchAll([&] {
      core_->timer().schedule(base::fromNow(core_->options().gracePeriod),
                              [self] { self->reportIfStuck(); });
      std::thread([self, instance] { self->interruptUntilStopped(*instance); }).detach();
    });
  }
  const std::exception_ptr error = catchAll([&] {
    throw DeadlineExceeded(instance ? "the call's deadline passed while it was running"
                                    : "the call's deadline passed before it could start");
  });
  deliver(std::move(lock), {}, error, true);
}

void Job::interruptUntilStopped(Instance& instance) noexcept {
  std::unique_lock lock(mutex_);
  while (runningOn_) {
    lock.unlock();
    catchAll([&] { instance.interrupt(interruptTarget_); });
    lock.lock();
    changed_.wait_for(lock, kInterruptInterval, [this] { return !runningOn_; });
  }
}

void Job::reportIfStuck() noexcept {
  std::unique_lock lock(mutex_);
  if (!runningOn_) return;
  stuck_ = true;
  runningOn_->slot().stuckCalls.fetch_add(1);
  const std::size_t index = runningOn_->index();
  lock.unlock();
  report(*core_, LogLevel::Error, index,
         "is stuck: a call has not stopped after its deadline and the grace period. It is out of "
         "rotation until the call returns");
}

void Job::finish(Value result, std::exception_ptr error) noexcept {
  std::unique_lock lock(mutex_);
  if (!finished_) deliver(std::move(lock), std::move(result), std::move(error));
}

void Job::deliver(std::unique_lock<std::mutex> lock, Value result, std::exception_ptr error,
                  bool onTimer) noexcept {
  finished_ = true;
  const std::optional<base::Timer::Ticket> ticket = ticket_;
  Work neverStarted = std::exchange(work_, nullptr);
  const ResultCallback done = std::exchange(done_, nullptr);
  if (!done) {
    result_ = std::exchange(result, {});
    error_ = error;
  }
  lock.unlock();
  changed_.notify_all();
  neverStarted = nullptr;
  if (ticket) core_->timer().cancel(*ticket);
  if (!done) return;

  const auto callBack = [core = core_](const ResultCallback& callback, Value value,
                                       const std::exception_ptr& failure) {
    if (!catchAll([&] { callback(std::move(value), failure); })) return;
    catchAll([&] { core->log({LogLevel::Error, 0, "pyplex", "a call's callback threw"}); });
  };
  const auto handOver = [&] {
    core_->notify([callBack, done, error] { callBack(done, {}, error); });
  };
  if (!onTimer || isQuick_ || catchAll(handOver)) callBack(done, std::move(result), error);
}

}  // namespace pyplex::detail
