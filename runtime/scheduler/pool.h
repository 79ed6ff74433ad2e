// Who may use which interpreter. The pool knows nothing of Python: it only counts leases.
//
// Each interpreter has a Slot, with a Seat for each session that it serves at once. A lease is on a
// seat.
//
// With nobody waiting, taking and returning a lease is one atomic operation each. Otherwise
// everyone goes through one queue, whose order wait_queue.h explains.
//
// No wake-up is lost, because each side writes before it reads, and all four accesses are
// sequentially consistent: a releaser lowers the seat's count and then reads `waiting_`, while a
// waiter raises `waiting_` and then reads the seats. At least one of them sees the other.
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

struct Slot;

/// One session's place in an interpreter, on cache lines of its own.
struct alignas(128) Seat {
  /// The number of leases, and Pool::kRetired.
  std::atomic<std::uint32_t> state{0};
  std::atomic<std::uint64_t> calls{0};
  std::atomic<std::uint64_t> errors{0};
  std::atomic<std::size_t> openStreams{0};

  // Constant.
  Slot* slot = nullptr;
  std::size_t number = 0;
};

/// One interpreter's place in the pool. It lives as long as the pool.
struct Slot {
  Slot(std::size_t place, std::size_t sessions);

  const std::size_t index;
  std::vector<Seat> seats;
  /// Calls that have outlasted their deadline and the grace period, and since when there are any.
  std::atomic<std::uint32_t> stuckCalls{0};
  std::atomic<Clock::time_point> stuckSince{};
  /// See Pool::beginLoad.
  std::atomic<std::uint32_t> loads{0};
  std::atomic<std::size_t> undrainedSeats;

  // Set before the slot is first leased, and then constant.
  std::weak_ptr<Worker> worker;
  /// Runs when the slot is retired and has no lease left.
  std::function<void()> onDrained;
  /// See Pool::lose. The pool's mutex guards it.
  bool isLost = false;
};

/// A waiter whose thread blocks.
class BlockedThread final : public Waiter {
 public:
  void wake(Seat* seat) noexcept override;
  /// Empty at the deadline.
  std::optional<Seat*> wait(Deadline deadline);

 private:
  /// Guards outcome_.
  std::mutex mutex_;
  std::condition_variable woken_;
  std::optional<Seat*> outcome_;
};

/// Any thread may call it.
class Pool {
 public:
  /// `sessions` is the seats in each slot, and `bound` the most bounded waiters.
  Pool(std::size_t sessions, std::size_t bound);

  /// A slot that only those who ask for it by name can lease, until it is published.
  Slot& createSlot(std::size_t index);
  /// Puts the slots into rotation, each at its index, in the place of any that is there.
  void publish(const std::vector<Slot*>& slots);
  /// Keeps the slots from index `count` on for those who ask for them by name.
  void limit(std::size_t count) noexcept;
  /// Gives out no more leases on the slot.
  void retire(Slot& slot) noexcept;
  static bool isRetired(const Slot& slot) noexcept { return slot.seats.front().state >= kRetired; }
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

  /// Between these two, the slot's other seats go only to those who ask for them by name, since a
  /// call there would wait for the load.
  static void beginLoad(Slot& slot) noexcept { ++slot.loads; }
  void endLoad(Slot& slot) noexcept;

  /// A lease on a free seat of the least busy slot, or null. Looking starts at index `preferred`.
  Seat* tryTake(std::size_t preferred) noexcept;
  /// The same, but null too if a call in this lane has to queue.
  Seat* tryTakeFor(const Lane& lane, std::size_t preferred) noexcept;
  /// Waits for a seat. Returns null at the deadline. Throws ShutdownError.
  Seat* take(WantedSeats wanted, std::size_t preferred, std::optional<Clock::time_point> deadline);

  /// Queues a waiter, which may be woken before this returns. Throws ShutdownError, and QueueFull
  /// for a bounded one.
  void enqueue(Waiter& waiter, WantedSeats wanted, bool bounded);
  /// Returns false if it is too late, and the waiter has been or is about to be woken.
  /// With `isLate`, it has missed its deadline, whether or not it is still in the queue.
  bool cancel(Waiter& waiter, bool isLate = false) noexcept;
  /// Call it once a waiter that was given a lease has run. See WaitQueue::endTurn.
  void endTurn(Waiter& waiter, std::optional<Clock::duration> time, bool wasCutShort) noexcept;

  /// One more lease, on a seat that may have one. Returns false if the seat has drained.
  static bool retain(Seat& seat) noexcept;
  void release(Seat& seat) noexcept;

  ManagerStats stats() const;

 private:
  static constexpr std::uint32_t kRetired = 1U << 31U;

  /// The waiters whose wait is over, to be woken in order once the mutex is free.
  class Woken;

  /// The slots that those who name none may have.
  std::span<Slot* const> inService() const noexcept;
  /// Of those with a seat for any caller, the one with the fewest taken. Null if there is none.
  Slot* leastBusy(std::size_t preferred) const noexcept;
  Seat* leaseAny(std::size_t preferred) const noexcept;

  // These need the mutex.
  Seat* leaseFor(const Waiter& waiter) const noexcept;
  bool isHopeless(const Waiter& waiter) const noexcept;
  bool exceedsBound(const Waiter& waiter) const noexcept;
  void remove(Waiter& waiter) noexcept;
  void endWait(Waiter& waiter, Seat* seat, Woken& woken) noexcept;
  void shed(Waiter& waiter, Woken& woken) noexcept;
  void shedIfLate(Waiter& arrived, Woken& woken) noexcept;
  void grant(Woken& woken) noexcept;
  /// Grants what it can, unlocks, and wakes those waiters. After `slotsHaveGone`, it also wakes
  /// those that have nothing left to wait for.
  void dispatch(std::unique_lock<std::mutex> lock, bool slotsHaveGone = false) noexcept;

  const std::size_t sessions_;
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
