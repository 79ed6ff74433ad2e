#include "runtime/scheduler/worker.h"

#include <pthread.h>

#include <utility>

#include "base/cpus.h"
#include "runtime/engine/object_ref.h"
#include "runtime/scheduler/scheduled_call.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/values/access.h"

namespace pyplex::detail {

std::shared_ptr<Worker> Worker::create(const std::shared_ptr<Scheduler>& scheduler,
                                       std::shared_ptr<const EngineConfig> config,
                                       std::size_t index) {
  Slot& slot = scheduler->pool().createSlot(index);
  auto worker = std::make_shared<Worker>(scheduler, std::move(config), slot);
  slot.worker = worker;
  slot.onDrained = [&slot] {
    if (const auto drained = slot.worker.lock()) drained->stop();
  };
  return worker;
}

Worker& Worker::of(const Obj& object) noexcept {
  return static_cast<Worker&>(Access::ref(object)->engine());
}

Worker::Worker(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<const EngineConfig> config,
               Slot& slot)
    : Engine(std::move(config), scheduler->sharedHost(), slot.index),
      scheduler_(std::move(scheduler)),
      slot_(slot),
      tasks_(slot.seats.size()),
      gate_(*this, scheduler_->pool()) {}

Worker::~Worker() {
  if (mainThread_.joinable()) mainThread_.detach();
}

std::future<void> Worker::launch(std::vector<std::string> environment) {
  const std::lock_guard lock(mutex_);
  std::future<void> outcome = started_.emplace().get_future();
  mainThread_ = explainingThreadFailure(
      [&] { return base::Thread(&Worker::runMainThread, shared(), std::move(environment)); });
  return outcome;
}

void Worker::reportStart(const std::exception_ptr& error) noexcept {
  const std::lock_guard lock(mutex_);
  if (!started_) return;
  error ? started_->set_exception(error) : started_->set_value();
  started_.reset();
}

void Worker::runMainThread(std::vector<std::string> environment) noexcept {
  // The threads of the further seats.
  std::vector<base::Thread> helpers;
  try {
    pthread_setname_np(pthread_self(), ("pyplex-" + std::to_string(index())).c_str());
    pinThisThread();
    if (!options().wakeUpPreemption) base::turnOffWakeUpPreemption();
    {
      const CallbackScope scope(*this);
      start(std::move(environment));
    }
    for (std::size_t seat = 1; seat < tasks_.size(); ++seat) {
      helpers.emplace_back([this, seat] { tasks_[seat].serve(); });
    }
    reportStart(nullptr);
  } catch (...) {
    stop();
    reportStart(std::current_exception());
  }
  tasks_.front().serve();
  for (base::Thread& helper : helpers) helper.join();
  finalize();
  const std::lock_guard lock(mutex_);
  hasFinished_.store(true, std::memory_order_release);
  finished_.notify_all();
}

void Worker::stop() noexcept {
  close();
  for (base::TaskQueue& tasks : tasks_) tasks.close();
}

void Worker::onCrash() noexcept {
  scheduler_->pool().retire(slot_);
  stop();
  catchAll([this] { scheduler_->onCrash(shared()); });
  reportStart(catchAll([this] { throwClosed(); }));
  while (const auto call = calls_.take()) call->abandon();
  for (base::TaskQueue& tasks : tasks_) tasks.clear();
  // Its threads may never end.
  const std::lock_guard lock(mutex_);
  if (mainThread_.joinable()) mainThread_.detach();
  hasFinished_.store(true, std::memory_order_release);
  finished_.notify_all();
}

bool Worker::awaitFinish(Clock::time_point deadline) noexcept {
  const ThreadLease* lease = ThreadLease::find(*this);
  std::unique_lock lock(mutex_);
  const bool isOwnCode =
      mainThread_.isCurrent() || (lease != nullptr && lease->isInsideInterpreter());
  if (isOwnCode || !finished_.wait_until(lock, deadline, [this] { return hasFinished(); })) {
    return false;
  }
  base::Thread ended = std::move(mainThread_);
  lock.unlock();
  if (ended.joinable()) ended.join();
  return true;
}

bool Worker::runsOnCaller() const noexcept {
  // OpenMP keeps a team for each thread that starts parallel work, so callers would multiply them.
  return !options().runOnMainThread && computeThreads() == 1 && !base::hasShortStack();
}

void Worker::pinThisThread() const {
  if (options().cpuSets.empty()) return;
  const std::vector<int>& cpus = options().cpuSets[index() % options().cpuSets.size()];
  if (base::pinThisThread(cpus)) return;
  std::string numbers;
  for (const int cpu : cpus) numbers += (numbers.empty() ? "" : ", ") + std::to_string(cpu);
  throw StartError("cpuSets names the CPUs {" + numbers + "}, and the process may use none");
}

Value Worker::runAsCallback(const std::function<Value()>& callback) {
  const CallbackScope scope(*this);
  return callback();
}

void Worker::keepThreadState(void* state) noexcept {
  if (ThreadLease* lease = ThreadLease::find(*this)) lease->keepThreadState(state);
}

void Worker::noteFirstUse() noexcept {
  if (use_.exchange(Use::Recent) == Use::Resting && !host().inForkedChild()) scheduleRest();
}

void Worker::scheduleRest() noexcept {
  constexpr std::chrono::seconds kPeriod{2};
  const auto check = [weak = slot_.worker] {
    const std::shared_ptr<Worker> self = weak.lock();
    if (!self) return;
    Use idle = Use::NoneSinceCheck;
    if (!self->use_.compare_exchange_strong(idle, Use::Resting)) {
      self->use_.store(Use::NoneSinceCheck);
      return self->scheduleRest();
    }
    // Returning pages takes some milliseconds, which the timer's thread does not have.
    catchAll([&] { self->tasks_.front().post([worker = self.get()] { worker->restHeap(); }); });
  };
  if (catchAll([&] { scheduler_->timer().schedule(base::fromNow(kPeriod), check); })) {
    use_.store(Use::Resting);
  }
}

void Worker::requestFlush() noexcept {
  // How long a dropped reference waits for an operation to release it.
  constexpr std::chrono::milliseconds kDelay{10};
  if (isFlushScheduled_.load() || isFlushScheduled_.exchange(true)) return;
  const std::exception_ptr error = catchAll([&] {
    scheduler_->timer().schedule(base::fromNow(kDelay),
                                 [weak = slot_.worker, flushes = releaseQueue().flushes()] {
                                   if (const auto self = weak.lock()) self->flushIfIdle(flushes);
                                 });
  });
  if (error) isFlushScheduled_.store(false);
}

void Worker::flushIfIdle(std::uint64_t flushesBefore) noexcept {
  isFlushScheduled_.store(false);
  if (releaseQueue().isEmpty()) return;
  // A busy interpreter needs no help, and its main thread would only contend for the GIL.
  if (releaseQueue().flushes() != flushesBefore) return requestFlush();
  // It takes no lease, so that an idle interpreter never looks busy. If it fails, the next
  // operation or the finalisation releases the references.
  const auto task = [this] {
    catchAll([this] {
      const CallbackScope scope(*this);
      flush();
    });
  };
  catchAll([&] { tasks_.front().post(task); });
}

}  // namespace pyplex::detail
