// What holds for the pool's queue whatever is done to it: first on one thread, where every step can
// be checked, and then on several.

#include "runtime/scheduler/pool.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <set>

#include "tests/properties/random.h"
#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

using detail::Pool;
using detail::Seat;
using detail::Slot;

detail::WantedSeats seatsOf(Slot* slot) {
  return slot ? std::span(slot->seats) : detail::WantedSeats();
}

/// Only keeps a lost wake-up from hanging the test.
constexpr auto kPatience = 60s;

std::vector<Slot*> addSlots(Pool& pool, std::size_t count) {
  std::vector<Slot*> slots;
  for (std::size_t i = 0; i < count; ++i) slots.push_back(&pool.createSlot(i));
  pool.publish(slots);
  return slots;
}

/// Takes random steps on a pool, and keeps its own books to check each outcome against.
class Walk {
 public:
  explicit Walk(std::uint64_t stream) : random_(stream) {
    for (std::size_t i = 0; i < rotation_.size(); ++i) publish(i);
  }

  void step() {
    const std::size_t kind = random_.below(20);
    Slot* named = random_.oneIn(3) ? random_.oneOf(slots_) : nullptr;
    if (kind < 7) {
      enqueue(named, random_.oneIn(2));
    } else if (kind < 14) {
      release(random_.oneOf(slots_));
    } else if (kind < 16) {
      takeAtOnce(named);
    } else if (kind < 18) {
      cancel();
    } else if (kind < 19) {
      pool_.limit(limit_ = 1 + random_.below(rotation_.size()));
    } else {
      const std::size_t index = random_.below(rotation_.size());
      retired_.insert(rotation_[index]);
      pool_.retire(*rotation_[index]);
      publish(index);
    }
    checkAtRest();
  }

  void close() {
    retired_.insert(slots_.begin(), slots_.end());
    isClosed_ = true;
    pool_.close();
    EXPECT_TRUE(queue_.empty()) << "closing wakes everyone";
  }

 private:
  struct Call final : detail::Waiter {
    Call(Walk& owner, Slot* slot, bool counts) : walk(owner), wanted(slot), bounded(counts) {}
    void wake(Seat* seat) noexcept override { walk.woke(*this, seat); }
    Walk& walk;
    Slot* wanted;
    bool bounded;
  };

  bool suits(const Slot* wanted, const Slot* slot) const {
    return !retired_.contains(slot) && (wanted != nullptr ? wanted == slot : slot->index < limit_);
  }

  bool hasRoomFor(const Slot* wanted) const {
    return std::any_of(leases_.begin(), leases_.end(), [&](const auto& entry) {
      return entry.second.size() < capacity_ && suits(wanted, entry.first);
    });
  }

  /// Books a lease that went to someone whom the queue up to `end` came before.
  void leased(const Slot* wanted, Seat* seat, std::vector<Call*>::iterator end) {
    Slot* slot = seat->slot;
    EXPECT_TRUE(suits(wanted, slot));
    EXPECT_TRUE(leases_[slot].insert(seat).second) << "a seat was leased twice";
    EXPECT_TRUE(std::none_of(queue_.begin(), end, [&](Call* call) {
      return suits(call->wanted, slot);
    })) << "someone was overtaken";
  }

  void woke(Call& call, Seat* seat) {
    const auto place = std::find(queue_.begin(), queue_.end(), &call);
    ASSERT_NE(place, queue_.end()) << "a call was woken twice, or after it had left";
    if (seat != nullptr) leased(call.wanted, seat, place);
    EXPECT_TRUE(seat != nullptr || isClosed_ || retired_.contains(call.wanted));
    queue_.erase(place);
  }

  void publish(std::size_t index) {
    Slot* slot = rotation_[index] = &pool_.createSlot(index);
    slot->onDrained = [this, slot] { ++drains_[slot]; };
    slots_.push_back(slot);
    leases_[slot] = {};
    pool_.publish({slot});
  }

  void enqueue(Slot* wanted, bool bounded) {
    const std::size_t ahead =
        std::count_if(queue_.begin(), queue_.end(), [](Call* call) { return call->bounded; });
    const bool isFull =
        bounded && ahead == bound_ && !hasRoomFor(wanted) && !retired_.contains(wanted);
    queue_.push_back(&calls_.emplace_back(*this, wanted, bounded));
    try {
      pool_.enqueue(*queue_.back(), seatsOf(wanted), bounded);
      EXPECT_FALSE(isFull) << "the queue grew past its bound";
    } catch (const QueueFull&) {
      EXPECT_TRUE(isFull) << "a call was refused that need not wait, or had room to";
      queue_.pop_back();
    }
  }

  void release(Slot* slot) {
    std::set<Seat*>& leased = leases_[slot];
    if (leased.empty()) return;
    pool_.release(
        *leased.extract(std::next(leased.begin(), static_cast<long>(random_.below(leased.size()))))
             .value());
  }

  void takeAtOnce(Slot* wanted) {
    if (retired_.contains(wanted)) {
      EXPECT_THROW(pool_.take(seatsOf(wanted), 0, std::nullopt), ShutdownError);
      return;
    }
    const std::size_t preferred = random_.below(rotation_.size() + 1);
    const bool hasRoom = hasRoomFor(wanted);
    Seat* seat = wanted == nullptr && random_.oneIn(2)
                     ? pool_.tryTake(preferred)
                     : pool_.take(seatsOf(wanted), preferred, Clock::time_point());
    EXPECT_EQ(seat != nullptr, hasRoom);
    if (seat != nullptr) leased(wanted, seat, queue_.end());
  }

  void cancel() {
    if (calls_.empty()) return;
    Call* call = queue_.empty() || random_.oneIn(4) ? &calls_.back() : random_.oneOf(queue_);
    EXPECT_EQ(pool_.cancel(*call), std::erase(queue_, call) == 1);
  }

  void checkAtRest() {
    for (const Call* call : queue_) {
      EXPECT_FALSE(hasRoomFor(call->wanted) || retired_.contains(call->wanted))
          << "a call waits for nothing";
    }
    for (const auto& [slot, leases] : leases_) {
      EXPECT_EQ(drains_[slot], retired_.contains(slot) && leases.empty() ? 1 : 0);
    }
    EXPECT_EQ(pool_.stats().queued, queue_.size());
  }

  Random random_;
  const std::size_t capacity_ = 1 + random_.below(3);
  const std::size_t bound_ = random_.below(4);
  std::vector<Slot*> rotation_ = std::vector<Slot*>(1 + random_.below(4));
  std::size_t limit_ = rotation_.size();
  bool isClosed_ = false;
  /// With those that were replaced.
  std::vector<Slot*> slots_;
  std::map<Slot*, std::set<Seat*>> leases_;
  std::map<const Slot*, int> drains_;
  std::set<const Slot*> retired_;
  std::list<Call> calls_;
  std::vector<Call*> queue_;
  Pool pool_{capacity_, bound_};
};

TEST(PoolProperties, ServesInOrderWithinItsCapacityAndItsBound) {
  for (int number = 0; number < 200; ++number) {
    Walk walk(number);
    for (int step = 0; step < 100; ++step) {
      walk.step();
      ASSERT_FALSE(HasFailure()) << "in walk " << number << ", at step " << step;
    }
    walk.close();
  }
}

// A wake-up that is lost shows only if nobody comes later, so the threads meet after a few turns.
TEST(PoolProperties, NoLeaseIsSharedOrLostAndNoWakeUpIsMissed) {
  constexpr int kThreads = 4;
  for (const std::size_t count : {1, 2}) {
    Pool pool(1, 0);
    const std::vector<Slot*> slots = addSlots(pool, count);
    // Not atomic: the leases alone must order these writes.
    std::vector<int> holders(count);
    pthread_barrier_t meeting;
    pthread_barrier_init(&meeting, nullptr, kThreads);
    std::atomic<bool> gaveUp = false;
    onThreads(kThreads, [&](int thread) {
      Random random(thread);
      for (int round = 0; round < 500; ++round) {
        for (std::size_t turns = 1 + random.below(8); turns > 0 && !gaveUp; --turns) {
          const bool isHasty = random.oneIn(3);
          const auto deadline =
              Clock::now() + (isHasty ? std::chrono::microseconds(random.below(50)) : kPatience);
          Slot* wanted = random.oneIn(4) ? random.oneOf(slots) : nullptr;
          Seat* seat = pool.take(seatsOf(wanted), random.below(count), deadline);
          if (seat == nullptr) {
            EXPECT_GE(Clock::now(), deadline) << "it gave up early";
            if (!isHasty) gaveUp = true;
            continue;
          }
          EXPECT_EQ(++holders[seat->slot->index], 1);
          if (random.oneIn(16)) std::this_thread::sleep_for(1us);
          EXPECT_EQ(--holders[seat->slot->index], 0);
          pool.release(*seat);
        }
        pthread_barrier_wait(&meeting);
      }
    });
    pthread_barrier_destroy(&meeting);
    EXPECT_FALSE(gaveUp) << "a thread was never woken";
    EXPECT_EQ(pool.stats().busy + pool.stats().queued, 0U);
  }
}

TEST(PoolProperties, BlockedThreadsAreServedInTheOrderOfTheirArrival) {
  Random random(0);
  Pool pool(1, 0);
  Slot* slot = addSlots(pool, 1)[0];
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(pool.tryTake(0), slot->seats.data());
    std::vector<std::size_t> arrived;
    std::vector<std::size_t> served;
    std::vector<std::thread> threads;
    for (std::size_t i = 0, count = 2 + random.below(6); i < count; ++i) {
      // One that times out in the middle of the queue leaves the order as it was.
      if (random.oneIn(2)) {
        EXPECT_EQ(pool.take({}, 0, Clock::now() + 10us), nullptr);
      }
      threads.emplace_back([&, i, wanted = random.oneIn(2) ? slot : nullptr] {
        Seat* granted = pool.take(seatsOf(wanted), 0, std::nullopt);
        served.push_back(i);
        pool.release(*granted);
      });
      arrived.push_back(i);
      EXPECT_TRUE(eventually([&] { return pool.stats().queued == arrived.size(); }));
    }
    pool.release(slot->seats[0]);
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(served, arrived);
  }
}

TEST(PoolProperties, ASlotThatIsReplacedUnderLoadDrainsOnceAndAfterItsLastUse) {
  constexpr int kReplacements = 200;
  Pool pool(2, 0);
  std::vector<Slot*> rotation = addSlots(pool, 2);
  std::atomic<int> drained = 0;
  const auto watch = [&](Slot* slot) {
    slot->onDrained = [&drained, slot] {
      for (Seat& seat : slot->seats) EXPECT_EQ(seat.calls++, 0U) << "it drained in use, or twice";
      ++drained;
    };
  };
  for (Slot* slot : rotation) watch(slot);
  std::atomic<bool> done = false;
  onThreads(6, [&](int thread) {
    Random random(thread);
    for (int turn = 0; thread == 0 ? turn < kReplacements : !done; ++turn) {
      Seat* seat = pool.take({}, random.below(2), std::nullopt);
      ++seat->calls;
      if (random.oneIn(4)) std::this_thread::sleep_for(1us);
      --seat->calls;
      pool.release(*seat);
      if (thread != 0) continue;
      const std::size_t index = random.below(2);
      Slot* old = std::exchange(rotation[index], &pool.createSlot(index));
      watch(rotation[index]);
      pool.publish({rotation[index]});
      pool.retire(*old);
    }
    done = true;
  });
  EXPECT_EQ(drained, kReplacements);
}

}  // namespace
}  // namespace pyplex::testing
