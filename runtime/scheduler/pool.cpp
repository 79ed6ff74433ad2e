#include "runtime/scheduler/pool.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "runtime/values/failures.h"

namespace pyplex::detail {

void BlockedThread::wake(Slot* slot) noexcept {
  // Notifying under the lock keeps the waiter, which is on its thread's stack, alive for it.
  const std::lock_guard lock(mutex_);
  outcome_ = slot;
  woken_.notify_one();
}

std::optional<Slot*> BlockedThread::wait(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto done = [this] { return outcome_.has_value(); };
  if (deadline) {
    woken_.wait_until(lock, *deadline, done);
  } else {
    woken_.wait(lock, done);
  }
  return outcome_;
}

class Pool::Woken {
 public:
  void add(Waiter& waiter) noexcept {
    waiter.nextWoken_ = nullptr;
    *std::exchange(last_, &waiter.nextWoken_) = &waiter;
  }
  void wakeAll() noexcept {
    while (first_ != nullptr) {
      Waiter* waiter = std::exchange(first_, first_->nextWoken_);
      waiter->wake(waiter->granted_);
    }
  }

 private:
  Waiter* first_ = nullptr;
  Waiter** last_ = &first_;
};

Pool::Pool(std::size_t capacity, std::size_t bound)
    : capacity_(static_cast<std::uint32_t>(capacity)), bound_(bound) {
  rotation_.store(&rotations_.emplace_back());
}

Slot& Pool::createSlot(std::size_t index) {
  const std::lock_guard lock(mutex_);
  if (closed_) throwShutdown();
  Slot& slot = slots_.emplace_back();
  slot.index = index;
  return slot;
}

void Pool::publish(const std::vector<Slot*>& slots) {
  std::unique_lock lock(mutex_);
  std::vector<Slot*> rotation = rotations_.back();
  for (Slot* slot : slots) {
    if (slot->index >= rotation.size()) rotation.resize(slot->index + 1);
    rotation[slot->index] = slot;
  }
  rotation_.store(&rotations_.emplace_back(std::move(rotation)), std::memory_order_release);
  dispatch(std::move(lock));
}

void Pool::limit(std::size_t count) noexcept {
  std::unique_lock lock(mutex_);
  limit_.store(count, std::memory_order_relaxed);
  dispatch(std::move(lock));
}

void Pool::retire(Slot& slot) noexcept {
  if (slot.state.fetch_or(kRetired) == 0 && slot.onDrained) slot.onDrained();
  dispatch(std::unique_lock(mutex_), true);
}

void Pool::lose(Slot& slot) noexcept {
  std::unique_lock lock(mutex_);
  slot.isLost = true;
  dispatch(std::move(lock), true);
}

void Pool::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (Slot& slot : slots_) slot.state.fetch_or(kRetired);
  dispatch(std::move(lock), true);
}

void Pool::configure(Lane& lane, const QueueOptions& options) noexcept {
  std::unique_lock lock(mutex_);
  lane.priority_ = options.priority;
  lane.limit.store(options.maxConcurrency, std::memory_order_relaxed);
  dispatch(std::move(lock));
}

Clock::duration Pool::longestRun(const Lane& lane, std::string_view kind) const noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = lane.runTimes_.find(kind);
  return found != lane.runTimes_.end() ? found->second.longestWhole() : Clock::duration();
}

std::vector<Slot*> Pool::rotation() const {
  const std::lock_guard lock(mutex_);
  return closed_ ? std::vector<Slot*>() : rotations_.back();
}

std::size_t Pool::maxLeases() const noexcept {
  const std::lock_guard lock(mutex_);
  return closed_ ? 0 : std::min(rotations_.back().size(), limit_.load()) * capacity_;
}

bool Pool::hasRoom(const Slot& slot, std::uint32_t state) const noexcept {
  // With room for several sessions, a stuck call does not fill the slot by itself.
  return state == 0 || (state < capacity_ && slot.stuckCalls.load(std::memory_order_relaxed) == 0);
}

bool Pool::tryLease(Slot& slot) const noexcept {
  std::uint32_t state = slot.state.load();
  while (hasRoom(slot, state)) {
    if (slot.state.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

std::span<Slot* const> Pool::inService() const noexcept {
  const std::vector<Slot*>& slots = *rotation_.load(std::memory_order_acquire);
  return {slots.data(), std::min(slots.size(), limit_.load(std::memory_order_relaxed))};
}

Slot* Pool::leaseAny(std::size_t preferred) const noexcept {
  const std::span<Slot* const> slots = inService();
  const std::size_t count = slots.size();
  std::size_t index = preferred < count ? preferred : 0;
  for (std::size_t tried = 0; tried < count; ++tried) {
    if (tryLease(*slots[index])) return slots[index];
    if (++index == count) index = 0;
  }
  return nullptr;
}

Slot* Pool::tryTake(std::size_t preferred) noexcept {
  // Those in the queue come first. What is free after that is a slot that none of them wants.
  if (waiting_.load() != 0) dispatch(std::unique_lock(mutex_));
  return leaseAny(preferred);
}

Slot* Pool::tryTakeFor(const Lane& lane, std::size_t preferred) noexcept {
  const bool mustQueue = waiting_.load() != 0 || lane.limit.load(std::memory_order_relaxed) != 0;
  return mustQueue ? nullptr : leaseAny(preferred);
}

Slot* Pool::take(Slot* wanted, std::size_t preferred, std::optional<Clock::time_point> deadline) {
  if (waiting_.load() == 0) {
    if (wanted != nullptr && tryLease(*wanted)) return wanted;
    if (Slot* slot = wanted == nullptr ? leaseAny(preferred) : nullptr) return slot;
  }
  BlockedThread waiter;
  enqueue(waiter, wanted, false);
  std::optional<Slot*> outcome = waiter.wait(deadline);
  if (!outcome) {
    if (cancel(waiter)) return nullptr;
    outcome = waiter.wait(std::nullopt);
  }
  if (*outcome == nullptr) throwShutdown();
  return *outcome;
}

void Pool::enqueue(Waiter& waiter, Slot* wanted, bool bounded) {
  std::unique_lock lock(mutex_);
  if (closed_) throwShutdown();
  waiter.wanted_ = wanted;
  waiter.bounded_ = bounded;
  waiter.since_.reset();
  queue_.add(waiter);
  boundedWaiters_ += bounded ? 1 : 0;
  waiting_.fetch_add(1);
  Woken woken;
  grant(woken);
  if (waiter.position_ && isHopeless(waiter)) endWait(waiter, nullptr, woken);
  // A call that need not wait is never shed and takes no room in the queue, so those come second.
  const bool isRefused = waiter.position_ && exceedsBound(waiter);
  if (isRefused) {
    remove(waiter);
    ++totals_.rejected;
  } else if (waiter.position_) {
    waiter.since_ = Clock::now();
    ++totals_.waits;
    if (waiter.claim.finishBy) shedIfLate(waiter, woken);
  }
  lock.unlock();
  woken.wakeAll();
  if (isRefused) {
    throw QueueFull("every interpreter is busy, and the queue already holds its " +
                    std::to_string(bound_) + " calls (maxQueuedCalls)");
  }
}

bool Pool::exceedsBound(const Waiter& waiter) const noexcept {
  // A model always has a little room, so that another cannot shut it out by filling the queue.
  constexpr std::size_t kShareForEachLane = 64;
  const Lane* lane = waiter.claim.lane;
  return waiter.bounded_ && boundedWaiters_ > bound_ &&
         (lane == nullptr || lane->waiters_.size() > bound_ / kShareForEachLane);
}

void Pool::shedIfLate(Waiter& arrived, Woken& woken) noexcept {
  const Clock::time_point now = *arrived.since_;
  // Those that are too late already must not count as work ahead of it.
  const std::list<Waiter*>& waiters = arrived.claim.lane->waiters_;
  while (waiters.front() != &arrived && WaitQueue::wouldBeLate(*waiters.front(), now)) {
    shed(*waiters.front(), woken);
  }
  const Clock::duration wait = queue_.predictWait(arrived, inService().size() * capacity_);
  if (WaitQueue::wouldBeLate(arrived, now + wait)) shed(arrived, woken);
}

bool Pool::cancel(Waiter& waiter, bool isLate) noexcept {
  const std::lock_guard lock(mutex_);
  if (isLate) WaitQueue::noteOverload(waiter);
  if (!waiter.position_) return false;
  remove(waiter);
  return true;
}

void Pool::endTurn(Waiter& waiter, std::optional<Clock::duration> time, bool wasCutShort) noexcept {
  if (waiter.claim.lane == nullptr) return;
  std::unique_lock lock(mutex_);
  WaitQueue::endTurn(waiter, time, wasCutShort);
  if (waiter.claim.lane->limit.load(std::memory_order_relaxed) != 0) dispatch(std::move(lock));
}

void Pool::remove(Waiter& waiter) noexcept {
  queue_.remove(waiter);
  boundedWaiters_ -= waiter.bounded_ ? 1 : 0;
  waiting_.fetch_sub(1);
  if (waiter.since_) totals_.waitTime += Clock::now() - *waiter.since_;
}

void Pool::endWait(Waiter& waiter, Slot* slot, Woken& woken) noexcept {
  remove(waiter);
  if (slot != nullptr) queue_.beginTurn(waiter);
  waiter.granted_ = slot;
  woken.add(waiter);
}

void Pool::shed(Waiter& waiter, Woken& woken) noexcept {
  waiter.wasShed_ = true;
  WaitQueue::noteOverload(waiter);
  endWait(waiter, nullptr, woken);
}

bool Pool::isHopeless(const Waiter& waiter) const noexcept {
  if (const Slot* wanted = waiter.wanted_) {
    return wanted->state.load() >= kRetired ||
           (waiter.claim.skipsStuck && wanted->stuckCalls.load() != 0);
  }
  const std::span<Slot* const> slots = inService();
  const auto isLost = [](const Slot* slot) { return slot->isLost; };
  return closed_ || (!slots.empty() && std::all_of(slots.begin(), slots.end(), isLost));
}

Slot* Pool::leaseFor(const Waiter& waiter) const noexcept {
  if (waiter.wanted_ != nullptr) return tryLease(*waiter.wanted_) ? waiter.wanted_ : nullptr;
  if (!waiter.claim.opensStream) return leaseAny(0);
  const Slot* best = nullptr;
  for (const Slot* slot : inService()) {
    if (!hasRoom(*slot, slot->state.load())) continue;
    if (best == nullptr || slot->openStreams < best->openStreams) best = slot;
  }
  return leaseAny(best != nullptr ? best->index : 0);
}

void Pool::grant(Woken& woken) noexcept {
  const auto isFree = [this](const Slot& slot) { return hasRoom(slot, slot.state.load()); };
  while (queue_.size() != 0) {
    const std::span<Slot* const> slots = inService();
    const bool isAnyFree =
        std::any_of(slots.begin(), slots.end(), [&](const Slot* slot) { return isFree(*slot); });
    Waiter* waiter = queue_.next(isAnyFree, isFree);
    if (waiter == nullptr) return;
    if (waiter->since_ && WaitQueue::wouldBeLate(*waiter, Clock::now())) {
      shed(*waiter, woken);
    } else if (Slot* slot = leaseFor(*waiter)) {  // A thread without the mutex may have been first.
      endWait(*waiter, slot, woken);
    }
  }
}

void Pool::dispatch(std::unique_lock<std::mutex> lock, bool slotsHaveGone) noexcept {
  Woken woken;
  grant(woken);
  if (slotsHaveGone) {
    queue_.forEach([this, &woken](Waiter& waiter) {
      if (isHopeless(waiter)) endWait(waiter, nullptr, woken);
    });
  }
  lock.unlock();
  woken.wakeAll();
}

bool Pool::retain(Slot& slot) noexcept {
  std::uint32_t state = slot.state.load();
  while (state != kRetired) {
    if (slot.state.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void Pool::release(Slot& slot) noexcept {
  if (slot.state.fetch_sub(1) == kRetired + 1 && slot.onDrained) slot.onDrained();
  if (waiting_.load() != 0) dispatch(std::unique_lock(mutex_));
}

ManagerStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  ManagerStats stats = totals_;
  stats.queued = queue_.size();
  stats.interpreters = rotations_.back().size();
  for (const Slot* slot : rotations_.back()) {
    stats.busy += (slot->state.load() & ~kRetired) != 0 ? 1 : 0;
    stats.stuck += slot->stuckCalls.load() != 0 ? 1 : 0;
  }
  for (const Slot& slot : slots_) {
    stats.calls += slot.calls.load(std::memory_order_relaxed);
    stats.errors += slot.errors.load(std::memory_order_relaxed);
  }
  return stats;
}

}  // namespace pyplex::detail
