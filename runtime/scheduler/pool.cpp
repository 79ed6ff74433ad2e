#include "runtime/scheduler/pool.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

class BlockedThread final : public Pool::Waiter {
 public:
  void wake(Slot* slot) noexcept override {
    // Notifying under the lock keeps the waiter, which is on its thread's stack, alive for it.
    const std::lock_guard lock(mutex_);
    outcome_ = slot;
    woken_.notify_one();
  }

  std::optional<Slot*> wait(std::optional<Clock::time_point> deadline) {
    std::unique_lock lock(mutex_);
    const auto done = [this] { return outcome_.has_value(); };
    if (deadline) {
      woken_.wait_until(lock, *deadline, done);
    } else {
      woken_.wait(lock, done);
    }
    return outcome_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  std::optional<Slot*> outcome_;
};

}  // namespace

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
  dispatch(std::unique_lock(mutex_));
}

void Pool::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (Slot& slot : slots_) slot.state.fetch_or(kRetired);
  dispatch(std::move(lock));
}

std::vector<Slot*> Pool::rotation() const {
  const std::lock_guard lock(mutex_);
  return closed_ ? std::vector<Slot*>() : rotations_.back();
}

std::size_t Pool::maxLeases() const noexcept {
  const std::lock_guard lock(mutex_);
  return closed_ ? 0 : std::min(rotations_.back().size(), limit_.load()) * capacity_;
}

bool Pool::tryLease(Slot& slot) const noexcept {
  std::uint32_t state = slot.state.load();
  while (state < capacity_) {
    // With room for several sessions, a stuck call does not fill the slot by itself.
    if (state != 0 && slot.stuckCalls.load(std::memory_order_relaxed) != 0) return false;
    if (slot.state.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

Slot* Pool::leaseAny(std::size_t preferred) const noexcept {
  const std::vector<Slot*>& slots = *rotation_.load(std::memory_order_acquire);
  const std::size_t count = std::min(slots.size(), limit_.load(std::memory_order_relaxed));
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
  waiter.waited_ = false;
  waiter.position_ = queue_.insert(queue_.end(), &waiter);
  boundedWaiters_ += bounded ? 1 : 0;
  namedWaiters_ += wanted != nullptr ? 1 : 0;
  waiting_.fetch_add(1);
  Waiter* granted = grant();
  // A call that need not wait takes no room in the queue, so the bound comes second.
  const bool isRefused = waiter.position_ && boundedWaiters_ > bound_;
  if (isRefused) {
    remove(waiter);
    ++totals_.rejected;
  } else if (waiter.position_) {
    waiter.waited_ = true;
    waiter.since_ = Clock::now();
    ++totals_.waits;
  }
  lock.unlock();
  wakeAll(granted);
  if (isRefused) {
    throw QueueFull("every interpreter is busy, and the queue already holds its " +
                    std::to_string(bound_) + " calls (maxQueuedCalls)");
  }
}

bool Pool::cancel(Waiter& waiter) noexcept {
  const std::lock_guard lock(mutex_);
  if (!waiter.position_) return false;
  remove(waiter);
  return true;
}

void Pool::remove(Waiter& waiter) noexcept {
  queue_.erase(*waiter.position_);
  waiter.position_.reset();
  boundedWaiters_ -= waiter.bounded_ ? 1 : 0;
  namedWaiters_ -= waiter.wanted_ != nullptr ? 1 : 0;
  waiting_.fetch_sub(1);
  if (waiter.waited_) totals_.waitTime += Clock::now() - waiter.since_;
}

void Pool::dispatch(std::unique_lock<std::mutex> lock) noexcept {
  Waiter* granted = grant();
  lock.unlock();
  wakeAll(granted);
}

Pool::Waiter* Pool::grant() noexcept {
  Waiter* woken = nullptr;
  Waiter** last = &woken;
  // Once a search fails, a slot that frees meanwhile is left for its releaser's own dispatch,
  // which starts again at the front.
  bool exhausted = false;
  std::size_t namedAhead = namedWaiters_;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Waiter& waiter = **next++;
    Slot* wanted = waiter.wanted_;
    Slot* slot = nullptr;
    if (wanted != nullptr) {
      --namedAhead;
      if (tryLease(*wanted)) slot = wanted;
    } else if (!exhausted) {
      slot = leaseAny(0);
      exhausted = slot == nullptr;
    }
    const bool hopeless =
        closed_ || (wanted != nullptr && (wanted->state.load() >= kRetired ||
                                          (waiter.skipsStuck_ && wanted->stuckCalls.load() != 0)));
    if (slot == nullptr && !hopeless) {
      if (exhausted && namedAhead == 0) break;
      continue;
    }
    remove(waiter);
    waiter.granted_ = slot;
    waiter.nextWoken_ = nullptr;
    *last = &waiter;
    last = &waiter.nextWoken_;
  }
  return woken;
}

void Pool::wakeAll(Waiter* woken) noexcept {
  while (woken != nullptr) {
    Waiter* waiter = std::exchange(woken, woken->nextWoken_);
    waiter->wake(waiter->granted_);
  }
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
