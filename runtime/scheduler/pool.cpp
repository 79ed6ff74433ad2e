#include "runtime/scheduler/pool.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

bool isFree(const Seat& seat) noexcept { return seat.state.load() == 0; }

bool takesAnyCaller(const Slot& slot) noexcept { return slot.stuckCalls == 0 && slot.loads == 0; }

/// The lowest seat goes first, so that a light load leaves the other replicas cold.
Seat* leaseOneOf(std::span<Seat> seats) noexcept {
  for (Seat& seat : seats) {
    std::uint32_t free = 0;
    if (isFree(seat) && seat.state.compare_exchange_strong(free, 1)) return &seat;
  }
  return nullptr;
}

void noteDrained(const Seat& seat) noexcept {
  Slot& slot = *seat.slot;
  if (slot.undrainedSeats.fetch_sub(1) == 1 && slot.onDrained) slot.onDrained();
}

}  // namespace

Slot::Slot(std::size_t place, std::size_t sessions)
    : index(place), seats(sessions), undrainedSeats(sessions) {
  for (std::size_t i = 0; i < sessions; ++i) {
    seats[i].slot = this;
    seats[i].number = i;
  }
}

void BlockedThread::wake(Seat* seat) noexcept {
  // Notifying under the lock keeps the waiter, which is on its thread's stack, alive for it.
  const std::lock_guard lock(mutex_);
  outcome_ = seat;
  woken_.notify_one();
}

std::optional<Seat*> BlockedThread::wait(Deadline deadline) {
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

Pool::Pool(std::size_t sessions, std::size_t bound) : sessions_(sessions), bound_(bound) {
  rotation_.store(&rotations_.emplace_back());
}

Slot& Pool::createSlot(std::size_t index) {
  const std::lock_guard lock(mutex_);
  if (closed_) throwShutdown();
  return slots_.emplace_back(index, sessions_);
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
  for (Seat& seat : slot.seats) {
    if (seat.state.fetch_or(kRetired) == 0) noteDrained(seat);
  }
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
  for (Slot& slot : slots_) {
    for (Seat& seat : slot.seats) seat.state.fetch_or(kRetired);
  }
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
  return closed_ ? 0 : std::min(rotations_.back().size(), limit_.load()) * sessions_;
}

void Pool::endLoad(Slot& slot) noexcept {
  --slot.loads;
  if (waiting_.load() != 0) dispatch(std::unique_lock(mutex_));
}

std::span<Slot* const> Pool::inService() const noexcept {
  const std::vector<Slot*>& slots = *rotation_.load(std::memory_order_acquire);
  return {slots.data(), std::min(slots.size(), limit_.load(std::memory_order_relaxed))};
}

Slot* Pool::leastBusy(std::size_t preferred) const noexcept {
  const std::span<Slot* const> slots = inService();
  const std::size_t count = slots.size();
  std::size_t index = preferred < count ? preferred : 0;
  Slot* best = nullptr;
  std::size_t mostFree = 0;
  for (std::size_t tried = 0; tried < count && mostFree < sessions_; ++tried) {
    Slot& slot = *slots[index];
    if (++index == count) index = 0;
    const auto free = static_cast<std::size_t>(std::ranges::count_if(slot.seats, isFree));
    if (free <= mostFree || !takesAnyCaller(slot)) continue;
    best = &slot;
    mostFree = free;
  }
  return best;
}

Seat* Pool::leaseAny(std::size_t preferred) const noexcept {
  // Another thread may be first.
  while (Slot* slot = leastBusy(preferred)) {
    if (Seat* seat = leaseOneOf(slot->seats)) return seat;
  }
  return nullptr;
}

Seat* Pool::tryTake(std::size_t preferred) noexcept {
  // Those in the queue come first. What is free after that is a seat that none of them wants.
  if (waiting_.load() != 0) dispatch(std::unique_lock(mutex_));
  return leaseAny(preferred);
}

Seat* Pool::tryTakeFor(const Lane& lane, std::size_t preferred) noexcept {
  const bool mustQueue = waiting_.load() != 0 || lane.limit.load(std::memory_order_relaxed) != 0;
  return mustQueue ? nullptr : leaseAny(preferred);
}

Seat* Pool::take(WantedSeats wanted, std::size_t preferred,
                 std::optional<Clock::time_point> deadline) {
  if (waiting_.load() == 0) {
    if (Seat* seat = wanted.empty() ? leaseAny(preferred) : leaseOneOf(wanted)) return seat;
  }
  BlockedThread waiter;
  enqueue(waiter, wanted, false);
  std::optional<Seat*> outcome = waiter.wait(deadline);
  if (!outcome) {
    if (cancel(waiter)) return nullptr;
    outcome = waiter.wait(std::nullopt);
  }
  if (*outcome == nullptr) throwShutdown();
  return *outcome;
}

void Pool::enqueue(Waiter& waiter, WantedSeats wanted, bool bounded) {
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
  const Clock::duration wait = queue_.predictWait(arrived, inService().size() * sessions_);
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

void Pool::endWait(Waiter& waiter, Seat* seat, Woken& woken) noexcept {
  remove(waiter);
  if (seat != nullptr) queue_.beginTurn(waiter);
  waiter.granted_ = seat;
  woken.add(waiter);
}

void Pool::shed(Waiter& waiter, Woken& woken) noexcept {
  waiter.wasShed_ = true;
  WaitQueue::noteOverload(waiter);
  endWait(waiter, nullptr, woken);
}

bool Pool::isHopeless(const Waiter& waiter) const noexcept {
  if (!waiter.wanted_.empty()) {
    const Seat& wanted = waiter.wanted_.front();
    return wanted.state.load() >= kRetired ||
           (waiter.claim.skipsStuck && wanted.slot->stuckCalls.load() != 0);
  }
  const std::span<Slot* const> slots = inService();
  const auto isLost = [](const Slot* slot) { return slot->isLost; };
  return closed_ || (!slots.empty() && std::all_of(slots.begin(), slots.end(), isLost));
}

Seat* Pool::leaseFor(const Waiter& waiter) const noexcept {
  if (!waiter.wanted_.empty()) return leaseOneOf(waiter.wanted_);
  if (!waiter.claim.opensStream) return leaseAny(0);
  Seat* best = nullptr;
  std::pair<std::size_t, std::size_t> fewest{SIZE_MAX, SIZE_MAX};
  for (Slot* slot : inService()) {
    std::size_t inSlot = 0;
    for (const Seat& seat : slot->seats) inSlot += seat.openStreams;
    for (Seat& seat : slot->seats) {
      const std::pair<std::size_t, std::size_t> streams{inSlot, seat.openStreams};
      if (streams >= fewest || !isFree(seat) || !takesAnyCaller(*slot)) continue;
      best = &seat;
      fewest = streams;
    }
  }
  return best != nullptr ? leaseOneOf({best, 1}) : nullptr;
}

void Pool::grant(Woken& woken) noexcept {
  while (queue_.size() != 0) {
    Waiter* waiter = queue_.next(leastBusy(0) != nullptr, [](WantedSeats seats) {
      return std::ranges::any_of(seats, isFree);
    });
    if (waiter == nullptr) return;
    if (waiter->since_ && WaitQueue::wouldBeLate(*waiter, Clock::now())) {
      shed(*waiter, woken);
    } else if (Seat* seat = leaseFor(*waiter)) {  // A thread without the mutex may have been first.
      endWait(*waiter, seat, woken);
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

bool Pool::retain(Seat& seat) noexcept {
  std::uint32_t state = seat.state.load();
  while (state != kRetired) {
    if (seat.state.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void Pool::release(Seat& seat) noexcept {
  if (seat.state.fetch_sub(1) == kRetired + 1) noteDrained(seat);
  if (waiting_.load() != 0) dispatch(std::unique_lock(mutex_));
}

ManagerStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  ManagerStats stats = totals_;
  stats.queued = queue_.size();
  stats.interpreters = rotations_.back().size();
  for (const Slot* slot : rotations_.back()) {
    const auto isLeased = [](const Seat& seat) { return (seat.state.load() & ~kRetired) != 0; };
    stats.busy += std::ranges::any_of(slot->seats, isLeased) ? 1 : 0;
    stats.stuck += slot->stuckCalls.load() != 0 ? 1 : 0;
  }
  for (const Slot& slot : slots_) {
    for (const Seat& seat : slot.seats) {
      stats.calls += seat.calls.load(std::memory_order_relaxed);
      stats.errors += seat.errors.load(std::memory_order_relaxed);
    }
  }
  return stats;
}

}  // namespace pyplex::detail
