#include "runtime/scheduler/wait_queue.h"

#include <algorithm>
#include <utility>

namespace pyplex::detail {

Lane& WaitQueue::laneOf(const Waiter& waiter) noexcept {
  return waiter.claim.lane != nullptr ? *waiter.claim.lane : unassigned_;
}

void WaitQueue::add(Waiter& waiter) {
  Lane& lane = laneOf(waiter);
  auto times = lane.runTimes_.find(waiter.claim.kind);
  if (times == lane.runTimes_.end()) {
    times = lane.runTimes_.emplace(waiter.claim.kind, RunTimes()).first;
  }
  active_.reserve(active_.size() + 1);
  const auto ahead = std::find_if(lane.waiters_.rbegin(), lane.waiters_.rend(), [&](auto* other) {
    return other->claim.priority >= waiter.claim.priority;
  });
  waiter.position_ = lane.waiters_.insert(ahead.base(), &waiter);

  if (lane.waiters_.size() == 1) {
    active_.push_back(&lane);
    lane.used_ = std::max(lane.used_, virtualTime_);
  }
  waiter.arrival_ = ++arrivals_;
  waiter.runTimes_ = &times->second;
  waiter.expected_ = times->second.median();
  lane.backlog_ += waiter.expected_;
  lane.namedWaiters_ += waiter.wanted_.empty() ? 0 : 1;
  ++size_;
}

void WaitQueue::remove(Waiter& waiter) noexcept {
  Lane& lane = laneOf(waiter);
  lane.waiters_.erase(*std::exchange(waiter.position_, std::nullopt));
  if (lane.waiters_.empty()) std::erase(active_, &lane);
  lane.backlog_ -= waiter.expected_;
  lane.namedWaiters_ -= waiter.wanted_.empty() ? 0 : 1;
  --size_;
}

bool WaitQueue::goesBefore(const Waiter& a, const Waiter& b) const noexcept {
  const Lane& first = a.claim.lane != nullptr ? *a.claim.lane : unassigned_;
  const Lane& second = b.claim.lane != nullptr ? *b.claim.lane : unassigned_;
  // Nothing tells how long a session takes, so it keeps its place in the order of arrival.
  const bool areTimed = &first != &unassigned_ && &second != &unassigned_;
  if (areTimed && first.priority_ != second.priority_) return first.priority_ > second.priority_;
  if (areTimed && first.used_ != second.used_) return first.used_ < second.used_;
  return a.arrival_ < b.arrival_;
}

Waiter* WaitQueue::next(bool isAnyFree, bool (*isOneFree)(WantedSeats)) const noexcept {
  const auto firstIn = [&](const Lane& lane) -> Waiter* {
    const std::size_t limit = lane.limit.load(std::memory_order_relaxed);
    if (limit != 0 && lane.running_ >= limit) return nullptr;
    if (!isAnyFree && lane.namedWaiters_ == 0) return nullptr;
    const auto found = std::find_if(lane.waiters_.begin(), lane.waiters_.end(), [&](auto* waiter) {
      return waiter->wanted_.empty() ? isAnyFree : isOneFree(waiter->wanted_);
    });
    return found != lane.waiters_.end() ? *found : nullptr;
  };
  Waiter* best = nullptr;
  const auto consider = [&](const Lane& lane) {
    Waiter* waiter = firstIn(lane);
    if (waiter != nullptr && (best == nullptr || goesBefore(*waiter, *best))) best = waiter;
  };
  for (const Lane* lane : active_) {
    if (lane != &unassigned_) consider(*lane);
  }
  consider(unassigned_);
  return best;
}

void WaitQueue::forEach(const std::function<void(Waiter&)>& visit) const noexcept {
  // Backwards, since a lane leaves active_ with its last waiter.
  for (std::size_t i = active_.size(); i-- > 0;) {
    const std::list<Waiter*>& waiters = active_[i]->waiters_;
    for (auto next = waiters.begin(); next != waiters.end();) visit(**next++);
  }
}

void WaitQueue::beginTurn(Waiter& waiter) noexcept {
  Lane* lane = waiter.claim.lane;
  if (lane == nullptr) return;
  virtualTime_ = std::max(virtualTime_, lane->used_);
  // Charged ahead, or a lane would get every interpreter that frees before its first call ends.
  lane->used_ += waiter.expected_;
  ++lane->running_;
  waiter.hasTurn_ = true;
}

void WaitQueue::endTurn(Waiter& waiter, std::optional<Clock::duration> time,
                        bool wasCutShort) noexcept {
  if (!std::exchange(waiter.hasTurn_, false)) return;
  Lane& lane = *waiter.claim.lane;
  --lane.running_;
  lane.used_ += time.value_or(Clock::duration()) - waiter.expected_;
  if (time && (!wasCutShort || *time > waiter.runTimes_->median()))
    waiter.runTimes_->add(*time, wasCutShort);
}

bool WaitQueue::wouldBeLate(const Waiter& waiter, Clock::time_point start) noexcept {
  const Claim& claim = waiter.claim;
  const RunTimes& times = *waiter.runTimes_;
  if (!claim.finishBy || !waiter.since_ || !times.areKnown()) return false;
  Clock::duration needed = times.shortest();
  // The only waiter gets its chance, since nothing better would run in its place.
  if (claim.lane->waiters_.size() > 1 && Clock::now() < claim.lane->overloadedUntil_) {
    // One very slow run must not shed all that follow it, so that margin has a cap.
    const Clock::duration cap =
        std::max(times.median() * 5 / 4, (*claim.finishBy - *waiter.since_) / 2);
    needed = std::min(times.longest() * 3 / 2, cap);
  }
  return *claim.finishBy - start < needed;
}

Clock::duration WaitQueue::predictWait(const Waiter& waiter, std::size_t leases) const noexcept {
  const Lane& own = *waiter.claim.lane;
  Clock::duration ahead = own.backlog_;
  for (auto behind = *waiter.position_; behind != own.waiters_.end(); ++behind) {
    ahead -= (*behind)->expected_;
  }
  Clock::duration all = ahead;
  for (const Lane* lane : active_) {
    // A lane with a limit may leave the interpreters free, whatever its backlog.
    if (lane == &own || lane->priority_ < own.priority_ || lane->limit != 0) continue;
    all += lane->priority_ > own.priority_ ? lane->backlog_ : std::min(lane->backlog_, ahead);
  }
  const auto among = [](Clock::duration work, std::size_t count) {
    return work / static_cast<Clock::rep>(std::max<std::size_t>(count, 1));
  };
  const std::size_t limit = own.limit.load(std::memory_order_relaxed);
  return std::max(among(all, leases), among(ahead, limit != 0 ? limit : leases));
}

void WaitQueue::noteOverload(const Waiter& waiter) noexcept {
  const Claim& claim = waiter.claim;
  if (!claim.finishBy || !waiter.since_) return;
  const Clock::duration allowed =
      std::min<Clock::duration>(*claim.finishBy - *waiter.since_, std::chrono::hours(1));
  claim.lane->overloadedUntil_ = std::max(claim.lane->overloadedUntil_, Clock::now() + 2 * allowed);
}

}  // namespace pyplex::detail
