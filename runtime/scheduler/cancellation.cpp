#include "runtime/scheduler/cancellation.h"

#include <utility>

namespace pyplex::detail {

CallList::Position CallList::add(std::weak_ptr<ScheduledCall> call) {
  const std::lock_guard lock(mutex_);
  return calls_.insert(calls_.begin(), std::move(call));
}

void CallList::remove(Position position) noexcept {
  const std::lock_guard lock(mutex_);
  calls_.erase(position);
}

std::shared_ptr<ScheduledCall> CallList::take() noexcept {
  const std::lock_guard lock(mutex_);
  for (std::size_t left = calls_.size(); left > 0; --left) {
    // The entries that have been taken go to the back.
    calls_.splice(calls_.end(), calls_, calls_.begin());
    if (auto call = std::exchange(calls_.back(), {}).lock()) return call;
  }
  return nullptr;
}

}  // namespace pyplex::detail
