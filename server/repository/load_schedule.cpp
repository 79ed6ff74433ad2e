#include "server/repository/load_schedule.h"

#include <utility>

namespace pyplex::server {

bool LoadSchedule::shouldLoad(Trigger trigger, const ModelFiles& files,
                              Clock::duration settleTime) {
  const Clock::time_point now = Clock::now();
  if (std::exchange(skipsFirstFiles_, false)) tried_ = files;
  const bool hasChanged = files != tried_;
  if (hasChanged && trigger == Trigger::Timer) {
    if (files != settling_) {
      settling_ = files;
      settledAt_ = now + settleTime;
    }
    if (now < settledAt_) return false;
  }
  settling_.reset();
  if (!hasChanged && trigger == Trigger::Timer) return isDue(now);
  if (!hasChanged && trigger == Trigger::Signal && failures_ == 0) return false;
  tried_ = files;
  failures_ = costlyFailures_ = 0;
  return true;
}

void LoadSchedule::succeeded() noexcept {
  failures_ = costlyFailures_ = 0;
  retryAt_.reset();
}

void LoadSchedule::failed(bool costAnInterpreter) noexcept {
  retryAt_ = Clock::now() + backOff(++failures_);
  if (costAnInterpreter && ++costlyFailures_ >= kMaxCostlyFailures) retryAt_.reset();
}

void LoadSchedule::cancel() {
  if (settling_) tried_ = std::exchange(settling_, std::nullopt);
  skipsFirstFiles_ = !tried_;
  succeeded();
}

std::string LoadSchedule::highestVersion() const {
  return tried_ && !tried_->versions.empty() ? tried_->versions[0].version : "";
}

bool LoadSchedule::isDue(Clock::time_point now) const noexcept {
  return settling_ ? now >= settledAt_ : retryAt_ && now >= *retryAt_;
}

}  // namespace pyplex::server
