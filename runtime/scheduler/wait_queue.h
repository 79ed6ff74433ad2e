// Who gets the next free interpreter, and who is refused.
//
// Each model waits in a lane of its own. Among lanes of equal priority, the next turn goes to the
// one that has used the interpreters for the least time, which is start-time fair queueing. So a
// quick model waits for one of a slow model's calls, and not for its whole queue. A lane that was
// idle starts level with the others, and has saved nothing up.
//
// Under overload, a plain queue grows until each call starts just before its deadline, and then
// none succeeds. So a call that has to wait is shed if the latest run times say that it will be
// late: as it arrives, from the work that is ahead of it, and again when its turn comes. At first
// that takes certainty: even the shortest recent run would not fit. Once a lane has shed a call or
// lost one, it is overloaded, and asks for a margin, so that the calls that it runs do finish.
#pragma once

#include <pyplex/replicated_obj.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/scheduler/run_times.h"

namespace pyplex::detail {

using Deadline = std::optional<Clock::time_point>;

class Waiter;
struct Seat;

/// Those of one interpreter that would do, or none for any seat in the pool.
using WantedSeats = std::span<Seat>;

/// One model's part of the queue. It must outlive its waiters and their turns.
class Lane {
 public:
  /// The most turns at once. 0 means no limit.
  std::atomic<std::size_t> limit{0};

  // See QueueStats.
  std::atomic<std::size_t> queued{0};
  std::atomic<std::size_t> openStreams{0};
  std::atomic<std::uint64_t> shed{0};
  std::atomic<std::uint64_t> cancelled{0};
  std::atomic<std::uint64_t> reruns{0};

 private:
  friend class WaitQueue;
  friend class Pool;

  // The pool's mutex guards these.
  int priority_ = 0;
  /// By their priority, and then in order of arrival.
  std::list<Waiter*> waiters_;
  /// Those of them that name their seats.
  std::size_t namedWaiters_ = 0;
  std::size_t running_ = 0;
  /// The time that the waiters are expected to run for.
  Clock::duration backlog_{};
  /// The interpreters' time that it has had, on the scale of WaitQueue::virtualTime_.
  Clock::duration used_{};
  Clock::time_point overloadedUntil_;
  std::map<std::string, RunTimes, std::less<>> runTimes_;
};

/// What a waiter asks for.
struct Claim {
  /// Null for a session, or for work such as a warm-up.
  Lane* lane = nullptr;
  /// Calls of one kind, such as a method's, have their run times in common. Read only on arrival.
  std::string_view kind{};
  int priority = 0;
  /// Lets it be shed.
  Deadline finishBy{};
  /// Give up, as for a retired slot, when the slot that it wants is stuck.
  bool skipsStuck = false;
  /// Among free seats, take the one with the fewest open streams.
  bool opensStream = false;
};

/// A place in the queue. It must live until it is woken or cancelled, and then for its turn.
class Waiter {
 public:
  /// Gives it a lease, or null if it was shed or there is no seat left that it could get. No lock
  /// is held.
  virtual void wake(Seat* seat) noexcept = 0;
  bool wasShed() const noexcept { return wasShed_; }

  Claim claim;

 protected:
  ~Waiter() = default;

 private:
  friend class WaitQueue;
  friend class Pool;

  // The pool's mutex guards these.
  WantedSeats wanted_;
  Seat* granted_ = nullptr;
  Waiter* nextWoken_ = nullptr;
  bool bounded_ = false;
  bool wasShed_ = false;
  /// Whether it counts among its lane's running turns.
  bool hasTurn_ = false;
  std::uint64_t arrival_ = 0;
  /// Set once it has had to wait.
  std::optional<Clock::time_point> since_;
  RunTimes* runTimes_ = nullptr;
  Clock::duration expected_{};
  std::optional<std::list<Waiter*>::iterator> position_;
};

/// It has no lock: the pool calls it under its own.
class WaitQueue {
 public:
  /// Throws std::bad_alloc, and then has changed nothing.
  void add(Waiter& waiter);
  void remove(Waiter& waiter) noexcept;
  std::size_t size() const noexcept { return size_; }

  /// The waiter whose turn it is, or null. `isAnyFree` is for those that take any seat.
  Waiter* next(bool isAnyFree, bool (*isOneFree)(WantedSeats)) const noexcept;
  /// Visits every waiter. `visit` may remove the one that it is given.
  void forEach(const std::function<void(Waiter&)>& visit) const noexcept;

  /// For a waiter that has been removed, and given a lease.
  void beginTurn(Waiter& waiter) noexcept;
  /// `time` is empty if it never ran. One that `wasCutShort` would have taken longer.
  static void endTurn(Waiter& waiter, std::optional<Clock::duration> time,
                      bool wasCutShort) noexcept;

  /// Whether a waiter should be shed, if it starts at `start`.
  static bool wouldBeLate(const Waiter& waiter, Clock::time_point start) noexcept;
  /// How long the calls ahead of it will take, on `leases` interpreters.
  Clock::duration predictWait(const Waiter& waiter, std::size_t leases) const noexcept;
  /// For a waiter that was shed, or that missed its deadline.
  static void noteOverload(const Waiter& waiter) noexcept;

 private:
  Lane& laneOf(const Waiter& waiter) noexcept;
  bool goesBefore(const Waiter& a, const Waiter& b) const noexcept;

  /// Holds the waiters that have no lane.
  Lane unassigned_;
  /// The lanes that have waiters.
  std::vector<Lane*> active_;
  /// The time that the lane with the latest turn had used before it.
  Clock::duration virtualTime_{};
  std::uint64_t arrivals_ = 0;
  std::size_t size_ = 0;
};

}  // namespace pyplex::detail
