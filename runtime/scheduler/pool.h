// Who may use which interpreter. The pool knows nothing of Python: it only counts leases.
//
// With nobody waiting, taking and returning a lease is one atomic operation each. Otherwise
// everyone goes through one queue, whose order wait_queue.h explains.
//
// No wake-up is lost, because each side writes before it reads, and all four accesses are
// sequentially consistent: a releaser lowers the slot's count and then reads `waiting_`, while a
// waiter raises `waiting_` and then reads the slots. At least one of them sees the other.
#pragma once

#include <pyplex/manager.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/scheduler/wait_queue.h"

namespace pyplex::detail {

class Worker;

/// One interpreter's place in the pool. It lives as long as the pool, on cache lines of its own.
struct alignas(128) Slot {
  /// The number of leases, and Pool::kRetired.
  std::atomic<std::uint32_t> state{0};
  /// Calls that have outlasted their deadline and the grace period, and since when there are any.
  std::atomic<std::uint32_t> stuckCalls{0};
  std::atomic<Clock::time_point> stuckSince{};
  std::atomic<std::uint64_t> calls{0};
  std::atomic<std::uint64_t> errors{0};
  std::atomic<std::size_t> openStreams{0};

  // Set before the slot is first leased, and then constant.
  std::size_t index = 0;
  std::weak_ptr<Worker> worker;
  /// Runs when the slot is retired and has no lease left.
  std::function<void()> onDrained;
  /// See Pool::lose. The pool's mutex guards it.
  bool isLost = false;
};

/// A waiter whose thread blocks.
class BlockedThread final : public Waiter {
 public:
  void wake(Slot* slot) noexcept override;
  /// Empty at the deadline.
  std::optional<Slot*> wait(Deadline deadline);

 private:
  /// Guards outcome_.
  std::mutex mutex_;
  std::condition_variable woken_;
  std::optional<Slot*> outcome_;
};

/// Any thread may call it.
class Pool {
 public:
  /// `capacity` is the leases that a slot allows, and `bound` the most bounded waiters.
  Pool(std::size_t capacity, std::size_t bound);

  /// A slot that only those who ask for it by name can lease, until it is published.
  Slot& createSlot(std::size_t index);
  /// Puts the slots into rotation, each at its index, in the place of any that is there.
  void publish(const std::vector<Slot*>& slots);
  /// Keeps the slots from index `count` on for those who ask for them by name.
  void limit(std::size_t count) noexcept;
  /// Gives out no more leases on the slot.
  void retire(Slot& slot) noexcept;
  /// For a retired slot whose place nothing will take. Once all are lost, nobody waits any more.
  void lose(Slot& slot) noexcept;
  /// Gives out no more leases.
  void close() noexcept;
  /// The slots in rotation, by index. Empty once closed.
  std::vector<Slot*> rotation() const;
  /// How many leases those slots allow at once. 0 once closed.
  std::size_t maxLeases() const noexcept;
  /// The most bounded waiters that it allows.
  std::size_t bound() const noexcept { return bound_; }
  /// Call it when a slot has become stuck. It wakes the waiters that chose Claim::skipsStuck.
  void noteStuck() noexcept { dispatch(std::unique_lock(mutex_), true); }
  void configure(Lane& lane, const QueueOptions& options) noexcept;
  /// The longest of the latest runs of this kind, or 0.
  Clock::duration longestRun(const Lane& lane, std::string_view kind) const noexcept;

  /// A lease on a free slot, or null. Looking starts at index `preferred`.
  Slot* tryTake(std::size_t preferred) noexcept;
  /// The same, but null too if a call in this lane has to queue.
  Slot* tryTakeFor(const Lane& lane, std::size_t preferred) noexcept;
  /// Waits for `wanted`, or for any slot if that is null. Returns null at the deadline. Throws
  /// ShutdownError.
  Slot* take(Slot* wanted, std::size_t preferred, std::optional<Clock::time_point> deadline);

  /// Queues a waiter, which may be woken before this returns. Throws ShutdownError, and QueueFull
  /// for a bounded one.
  void enqueue(Waiter& waiter, Slot* wanted, bool bounded);
  /// Returns false if it is too late, and the waiter has been or is about to be woken.
  /// With `isLate`, it has missed its deadline, whether or not it is still in the queue.
  bool cancel(Waiter& waiter, bool isLate = false) noexcept;
  /// Call it once a waiter that was given a lease has run. See WaitQueue::endTurn.
  void endTurn(Waiter& waiter, std::optional<Clock::duration> time, bool wasCutShort) noexcept;

  /// One more lease, beyond the capacity if need be. Returns false if the slot has drained.
  static bool retain(Slot& slot) noexcept;
  void release(Slot& slot) noexcept;

  ManagerStats stats() const;

 private:
  static constexpr std::uint32_t kRetired = 1U << 31U;

  /// The waiters whose wait is over, to be woken in order once the mutex is free.
  class Woken;

  bool hasRoom(const Slot& slot, std::uint32_t state) const noexcept;
  bool tryLease(Slot& slot) const noexcept;
  /// The slots that those who name none may have.
  std::span<Slot* const> inService() const noexcept;
  Slot* leaseAny(std::size_t preferred) const noexcept;

  // These need the mutex.
  Slot* leaseFor(const Waiter& waiter) const noexcept;
  bool isHopeless(const Waiter& waiter) const noexcept;
  bool exceedsBound(const Waiter& waiter) const noexcept;
  void remove(Waiter& waiter) noexcept;
  void endWait(Waiter& waiter, Slot* slot, Woken& woken) noexcept;
  void shed(Waiter& waiter, Woken& woken) noexcept;
  void shedIfLate(Waiter& arrived, Woken& woken) noexcept;
  void grant(Woken& woken) noexcept;
  /// Grants what it can, unlocks, and wakes those waiters. After `slotsHaveGone`, it also wakes
  /// those that have nothing left to wait for.
  void dispatch(std::unique_lock<std::mutex> lock, bool slotsHaveGone = false) noexcept;

  const std::uint32_t capacity_;
  const std::size_t bound_;
  std::atomic<const std::vector<Slot*>*> rotation_{nullptr};
  std::atomic<std::size_t> limit_{SIZE_MAX};
  std::atomic<std::size_t> waiting_{0};

  /// Guards the rest, and the private members of each Lane and Waiter.
  alignas(128) mutable std::mutex mutex_;
  std::list<Slot> slots_;
  /// Every rotation so far, because a reader without the lock may still be in an old one.
  std::list<std::vector<Slot*>> rotations_;
  WaitQueue queue_;
  std::size_t boundedWaiters_ = 0;
  bool closed_ = false;
  ManagerStats totals_;
};

}  // namespace pyplex::detail
