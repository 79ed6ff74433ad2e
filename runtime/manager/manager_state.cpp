#include "runtime/manager/manager_state.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "base/resource_limits.h"
#include "runtime/manager/dlopen_check.h"
#include "runtime/manager/settings.h"
#include "runtime/replicas/warm_up.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

/// Moves the host's functions out of `options`, into the result.
InterpreterOptions takeFunctions(InterpreterOptions& options) noexcept {
  InterpreterOptions taken;
  taken.environmentFor.swap(options.environmentFor);
  taken.logger.swap(options.logger);
  taken.replacement.onAttempt.swap(options.replacement.onAttempt);
  taken.crashes.onCrash.swap(options.crashes.onCrash);
  return taken;
}

/// Also puts the Python that it finds into `options`.
std::shared_ptr<const EngineConfig> configureEngines(InterpreterOptions& options) {
  const PythonInstall python = choosePython(options.python);
  options.python = python.executable;
  auto config = std::make_shared<EngineConfig>(EngineConfig{options, python, findBridge(python)});
  takeFunctions(config->options);
  return config;
}

void warnIfTorchWouldNotFit(const EngineConfig& config, Host& host, const base::RoomCheck& room,
                            std::size_t count) {
  // If they import it as they start, RoomCheck measures that instead.
  const auto& imports = config.options.imports;
  if (std::find(imports.begin(), imports.end(), "torch") != imports.end()) return;
  const std::string remedies = room.remediesWithTorch();
  if (remedies.empty() || !config.python.hasPackage("torch")) return;
  host.log(
      {LogLevel::Warning, 0, "pyplex",
       std::to_string(count) + " interpreters will not fit if they all import torch. " + remedies});
}

}  // namespace

std::shared_ptr<ManagerState> ManagerState::create(InterpreterOptions options) {
  auto state = std::make_shared<ManagerState>(std::move(options));
  const InterpreterOptions& inForce = state->options_;
  if (inForce.replacement.limit == 0 && !inForce.crashes.contain) return state;
  Replacer::Actions actions;
  actions.replace = [weak = std::weak_ptr(state)](std::size_t index) {
    if (const auto self = weak.lock()) self->replace(index);
  };
  actions.isInRotation = [weak = std::weak_ptr(state)](const std::shared_ptr<Worker>& worker) {
    const auto self = weak.lock();
    return self && self->isInRotation(worker);
  };
  state->replacer_ = explainingThreadFailure([&] {
    return std::make_shared<Replacer>(state->replicator_.scheduler, inForce, std::move(actions));
  });
  state->scheduler().onCrash = [weak = std::weak_ptr(state->replacer_)](const auto& worker) {
    if (const auto replacer = weak.lock()) replacer->noteCrash(worker);
  };
  if (inForce.replacement.limit == 0) return state;
  state->scheduler().onStuck = [weak = std::weak_ptr(state->replacer_)](const auto& worker) {
    if (const auto replacer = weak.lock()) replacer->watch(worker);
  };
  return state;
}

ManagerState::ManagerState(InterpreterOptions options)
    : options_(completeOptions(std::move(options))),
      config_(configureEngines(options_)),
      hostEnvironment_(copyHostEnvironment()),
      replicator_{explainingThreadFailure([this] { return std::make_shared<Scheduler>(options_); }),
                  std::make_shared<WarmUpList>()} {}

void ManagerState::grow(std::size_t count) {
  scheduler().host().requireNoFork();
  const std::lock_guard resizing(resizeMutex_);
  forgetFinishedWorkers();
  const std::size_t size = scheduler().workers().size();
  checkInterpreterCount(size + std::min(count, SIZE_MAX - size));
  startWorkers(size, count);
}

void ManagerState::replace(std::size_t index) {
  scheduler().host().requireNoFork();
  const std::lock_guard resizing(resizeMutex_);
  forgetFinishedWorkers();
  const Workers current = scheduler().workers();
  if (current.empty()) throwShutdown();
  if (index >= current.size()) {
    throw InvalidArgument("there is no interpreter " + std::to_string(index) + " among " +
                          std::to_string(current.size()));
  }
  startWorkers(index, 1);
  scheduler().pool().retire(current[index]->slot());
}

bool ManagerState::isInRotation(const std::shared_ptr<Worker>& worker) {
  // One that is starting is either published or given up by the time that this is free.
  const std::lock_guard resizing(resizeMutex_);
  const Workers current = scheduler().workers();
  return std::find(current.begin(), current.end(), worker) != current.end();
}

void ManagerState::startWorkers(std::size_t first, std::size_t count) {
  Workers started;
  std::size_t index = first;
  requireOutsideDlopen();
  try {
    started.reserve(count);
    base::requireAddressSpace(count);
    base::RoomCheck room(count, options_.computeThreads);
    warnIfTorchWouldNotFit(*config_, scheduler().host(), room, count);
    std::vector<std::shared_future<void>> outcomes;
    for (; index < first + count; ++index) {
      outcomes.push_back(launchWorker(index, started));
      if (room.wantsSample()) {
        outcomes.back().get();
        room.measure();
      }
    }
    for (index = first; index < first + count; ++index) outcomes[index - first].get();
    index = first;
    replicator_.warmUps->admit(started);
    std::vector<Slot*> slots(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (started[i]->hasCrashed()) started[i]->throwClosed();
      slots[i] = &started[i]->slot();
    }
    scheduler().pool().publish(slots);
  } catch (const std::exception& error) {
    for (const auto& worker : started) scheduler().pool().retire(worker->slot());
    const Clock::time_point deadline = base::fromNow(options_.shutdownTimeout);
    for (const auto& worker : started) {
      if (!worker->isStuck()) worker->awaitFinish(deadline);
    }
    if (dynamic_cast<const InvalidArgument*>(&error) != nullptr) throw;
    if (dynamic_cast<const ShutdownError*>(&error) != nullptr) throw;
    const bool noMemory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    throw StartError("cannot start interpreter " + std::to_string(index) + " of " +
                     options_.python + ": " + (noMemory ? "out of memory" : error.what()));
  }
}

std::future<void> ManagerState::launchWorker(std::size_t index, Workers& started) {
  const Host::Call call(scheduler().host());
  if (!call) throwShutdown();
  std::unique_lock lock(mutex_);
  const InterpreterOptions options = options_;
  lock.unlock();
  std::vector<std::string> environment = environmentOf(index, options, hostEnvironment_);

  // Under the lock, so that shutDown() finds every worker that has a thread.
  const std::lock_guard launching(mutex_);
  if (state_ != State::Running) throwShutdown();
  workers_.reserve(workers_.size() + 1);
  const auto worker = Worker::create(replicator_.scheduler, config_, index);
  std::future<void> outcome = worker->launch(std::move(environment));
  workers_.push_back(worker);
  started.push_back(worker);
  return outcome;
}

void ManagerState::forgetFinishedWorkers() {
  std::unique_lock lock(mutex_);
  const Workers all = workers_;
  lock.unlock();
  for (const auto& worker : all) {
    if (!worker->hasFinished() || !worker->awaitFinish(Clock::now())) continue;
    if (worker->keptMemory()) continue;
    const std::lock_guard erasing(mutex_);
    if (state_ == State::Running) std::erase(workers_, worker);
  }
}

bool ManagerState::shutDown(Clock::time_point deadline) noexcept {
  Host& host = scheduler().host();
  // The threads that it would wait for are in the parent, and may have held any of its locks.
  if (host.inForkedChild()) {
    leaked_ = shared_from_this();
    return false;
  }
  {
    const std::lock_guard lock(mutex_);
    if (state_ != State::Running) return state_ == State::Stopped;
    state_ = State::Stopping;
  }
  const Workers& workers = workers_;
  // First the interpreters end. They may call the host until they have, as from `atexit`.
  scheduler().pool().close();
  for (const auto& worker : workers) worker->stop();
  bool hasEnded = true;
  for (const auto& worker : workers) hasEnded &= worker->awaitFinish(deadline);

  // Then the host's code does: callbacks, and host functions on daemon threads. Any of it may be
  // inside a call that never returns, but what is merely running gets a moment.
  deadline = std::max(deadline, base::fromNow(std::chrono::milliseconds(100)));
  hasEnded &= scheduler().stop(deadline);
  if (replacer_) hasEnded &= replacer_->stop(deadline);
  hasEnded &= host.close(deadline);
  replicator_.warmUps->clear();

  std::unique_lock lock(mutex_);
  state_ = hasEnded ? State::Stopped : State::Abandoned;
  const InterpreterOptions dropped = takeFunctions(options_);
  lock.unlock();
  return hasEnded;
}

ManagerStats ManagerState::stats() const {
  ManagerStats stats = scheduler().stats();
  if (replacer_) replacer_->addTo(stats);
  std::unique_lock lock(mutex_);
  const Workers all = workers_;
  lock.unlock();
  for (const auto& worker : all) {
    if (worker->hasFinished()) {
      if (auto kept = worker->keptMemory()) stats.keptMemory.push_back(std::move(*kept));
    } else if (worker->isStuck() && Pool::isRetired(worker->slot())) {
      stats.keptMemory.push_back({worker->index(), worker->heapBytes(), "a call in it is stuck"});
    }
  }
  return stats;
}

}  // namespace pyplex::detail
