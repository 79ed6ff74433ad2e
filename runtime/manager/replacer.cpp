#include "runtime/manager/replacer.h"

#include <algorithm>
#include <utility>

#include "runtime/scheduler/worker.h"

namespace pyplex::detail {
namespace {

bool hasRecovered(const std::weak_ptr<Worker>& replaced) {
  const std::shared_ptr<Worker> worker = replaced.lock();
  return !worker || !worker->isStuck();
}

}  // namespace

Replacer::Replacer(std::shared_ptr<Scheduler> scheduler, const InterpreterOptions& options,
                   Actions actions)
    : scheduler_(std::move(scheduler)),
      actions_(std::move(actions)),
      policy_(options.replacement),
      crashPolicy_(options.crashes) {}

void Replacer::noteCrash(const std::shared_ptr<Worker>& worker) {
  {
    const std::lock_guard lock(mutex_);
    ++crashes_;
  }
  thread_.post([weak = weak_from_this(), worker] {
    if (const auto self = weak.lock()) catchAll([&] { self->replaceCrashed(worker); });
  });
}

void Replacer::replaceCrashed(const std::shared_ptr<Worker>& worker) {
  // It was still starting, which fails that start, or it had been replaced already.
  if (!actions_.isInRotation(worker)) {
    return scheduler_->host().log({LogLevel::Error, worker->index(), "pyplex",
                                   worker->describeCrash() + ", while it was out of rotation"});
  }
  std::size_t& left = crashPolicy_.maxReplacements;
  if (left != 0) reportCrash(*worker, true);
  while (left != 0) {
    --left;
    const std::exception_ptr error = attempt(worker->index());
    report("crashed", worker->index(), error);
    if (!error || scheduler_->workers().empty()) return;
  }
  scheduler_->pool().lose(worker->slot());
  reportCrash(*worker, false);
}

std::exception_ptr Replacer::attempt(std::size_t index) {
  std::unique_lock lock(mutex_);
  ++attempts_;
  since_ = Clock::now();
  lock.unlock();
  std::exception_ptr error = catchAll([&] { actions_.replace(index); });
  lock.lock();
  since_.reset();
  return error;
}

void Replacer::watch(const std::shared_ptr<Worker>& worker, std::chrono::milliseconds atLeast) {
  const auto check = [weak = weak_from_this(), worker] {
    if (const auto self = weak.lock()) catchAll([&] { self->replaceIfStillStuck(worker); });
  };
  scheduler_->timer().schedule(
      base::fromNow(std::max(policy_.after, atLeast)),
      [queue = thread_.queue(), check] { catchAll([&] { queue->post(check); }); });
}

void Replacer::replaceIfStillStuck(const std::shared_ptr<Worker>& worker) {
  // An interpreter that recovered and then stuck again has a later check of its own.
  const auto stuckFor =
      std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - worker->slot().stuckSince.load());
  const Workers current = scheduler_->workers();
  if (!worker->isStuck() || stuckFor < policy_.after ||
      std::find(current.begin(), current.end(), worker) == current.end()) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (countLeft() == 0) {
    // One comes back when a replaced interpreter's call returns at last.
    const bool mayGetOne = failuresInARow_ < policy_.limit;
    lock.unlock();
    if (mayGetOne) watch(worker, std::chrono::seconds(1));
    return;
  }
  std::erase_if(replaced_, hasRecovered);
  replaced_.reserve(replaced_.size() + 1);
  lock.unlock();
  const std::exception_ptr error = attempt(worker->index());
  lock.lock();
  failuresInARow_ = error ? failuresInARow_ + 1 : 0;
  if (!error) replaced_.push_back(worker);
  lock.unlock();
  if (error) watch(worker);
  report("stuck", worker->index(), error);
}

std::size_t Replacer::countLeft() const {
  const auto recovered = std::count_if(replaced_.begin(), replaced_.end(), hasRecovered);
  const std::size_t used = replaced_.size() - recovered + failuresInARow_;
  return policy_.limit - std::min(used, policy_.limit);
}

void Replacer::reportCrash(const Worker& worker, bool willBeReplaced) const {
  Host& host = scheduler_->host();
  const Host::Call call(host);
  std::unique_lock lock(mutex_);
  const auto onCrash = call ? crashPolicy_.onCrash : nullptr;
  lock.unlock();
  const std::string cause = worker.describeCrash();
  if (onCrash && !catchAll([&] { onCrash(worker.index(), cause, willBeReplaced); })) return;
  host.log({LogLevel::Error, worker.index(), "pyplex",
            cause + (willBeReplaced ? "" : ", and will not be replaced")});
}

void Replacer::report(const char* kind, std::size_t index, const std::exception_ptr& error) const {
  Host& host = scheduler_->host();
  const Host::Call call(host);
  // An attempt that a shutdown cut short is nothing to report.
  if (!call || scheduler_->workers().empty()) return;
  std::unique_lock lock(mutex_);
  const auto onAttempt = policy_.onAttempt;
  lock.unlock();
  if (onAttempt && !catchAll([&] { onAttempt(index, error); })) return;
  const std::string subject = std::string("the ") + kind + " interpreter " + std::to_string(index);
  try {
    if (error) std::rethrow_exception(error);
    host.log({LogLevel::Warning, index, "pyplex", subject + " has been replaced"});
  } catch (const std::exception& cause) {
    host.log({LogLevel::Error, index, "pyplex", subject + " was not replaced: " + cause.what()});
  }
}

bool Replacer::stop(Clock::time_point deadline) noexcept {
  const bool hasEnded = thread_.finish(deadline);
  decltype(policy_.onAttempt) dropped;
  decltype(crashPolicy_.onCrash) alsoDropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(policy_.onAttempt);
  alsoDropped.swap(crashPolicy_.onCrash);
  return hasEnded;
}

void Replacer::addTo(ManagerStats& stats) const {
  const std::lock_guard lock(mutex_);
  stats.replacements = attempts_;
  stats.crashes = crashes_;
  stats.replacementsLeft = countLeft();
  stats.replacingSince = since_;
}

}  // namespace pyplex::detail
