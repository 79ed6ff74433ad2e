// The pool's queue, with no interpreter.

#include "runtime/scheduler/pool.h"

#include <random>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

using detail::Pool;
using detail::Seat;
using detail::Slot;

struct Recorder final : detail::Waiter {
  void wake(Seat* seat) noexcept override { outcome = seat; }
  std::optional<Seat*> outcome;
};

/// Returns each one's first seat.
std::vector<Seat*> addSlots(Pool& pool, std::size_t count) {
  std::vector<Slot*> slots;
  for (std::size_t i = 0; i < count; ++i) slots.push_back(&pool.createSlot(i));
  pool.publish(slots);
  std::vector<Seat*> seats;
  for (Slot* slot : slots) seats.push_back(slot->seats.data());
  return seats;
}

TEST(Pool, GivesWhicheverFreesFirstToWhoeverCameFirst) {
  Pool pool(1, 8);
  const std::vector<Seat*> seats = addSlots(pool, 2);
  ASSERT_EQ(pool.tryTake(1), seats[1]);
  ASSERT_EQ(pool.tryTake(1), seats[0]);
  Recorder named;
  Recorder first;
  Recorder second;
  pool.enqueue(named, {seats[0], 1}, false);
  pool.enqueue(first, {}, false);
  pool.enqueue(second, {}, false);

  pool.release(*seats[1]);
  EXPECT_EQ(first.outcome, seats[1]);
  EXPECT_EQ(pool.tryTake(0), nullptr);
  pool.release(*seats[0]);
  EXPECT_EQ(named.outcome, seats[0]);
  EXPECT_FALSE(second.outcome);
  pool.close();
  EXPECT_EQ(second.outcome, nullptr);
  EXPECT_EQ(pool.stats().waits, 3U);
}

TEST(Pool, FillsTheLeastBusyInterpreterFirst) {
  Pool pool(2, 8);
  const std::vector<Seat*> seats = addSlots(pool, 2);
  for (const Seat* expected : {seats[0], seats[1], seats[0] + 1, seats[1] + 1}) {
    EXPECT_EQ(pool.tryTake(0), expected);
  }
  EXPECT_EQ(pool.tryTake(0), nullptr);
}

TEST(Pool, GivesTheSeatsOfALoadingInterpreterOnlyByName) {
  Pool pool(3, 8);
  Seat* first = addSlots(pool, 1)[0];
  ASSERT_EQ(pool.tryTake(0), first);
  Pool::beginLoad(*first->slot);
  Recorder any;
  Recorder named;
  pool.enqueue(any, {}, false);
  pool.enqueue(named, {first + 2, 1}, false);
  EXPECT_FALSE(any.outcome);
  EXPECT_EQ(named.outcome, first + 2);
  pool.endLoad(*first->slot);
  EXPECT_EQ(any.outcome, first + 1);
}

TEST(Pool, KeepsTheSlotsPastItsLimitForThoseWhoNameThem) {
  Pool pool(1, 8);
  const std::vector<Seat*> seats = addSlots(pool, 3);
  pool.limit(1);
  ASSERT_EQ(pool.tryTake(2), seats[0]);
  EXPECT_EQ(pool.take({seats[1], 1}, 0, std::nullopt), seats[1]);
  Recorder waiter;
  pool.enqueue(waiter, {}, false);
  EXPECT_FALSE(waiter.outcome);
  pool.limit(3);
  EXPECT_EQ(waiter.outcome, seats[2]);
}

TEST(Pool, BoundsOnlyTheCallsThatWait) {
  Pool pool(1, 0);
  addSlots(pool, 1);
  Recorder runs;
  Recorder refused;
  pool.enqueue(runs, {}, true);
  EXPECT_TRUE(runs.outcome);
  EXPECT_ERROR(QueueFull, "maxQueuedCalls", pool.enqueue(refused, {}, true));
  EXPECT_EQ(pool.stats().rejected, 1U);
}

TEST(Pool, DrainsARetiredSlotAtItsLastRelease) {
  Pool pool(1, 8);
  Seat& seat = *addSlots(pool, 1)[0];
  Slot& slot = *seat.slot;
  int drained = 0;
  slot.onDrained = [&] { ++drained; };
  ASSERT_EQ(pool.tryTake(0), &seat);
  pool.retire(slot);
  EXPECT_EQ(drained, 0);
  pool.release(seat);
  EXPECT_EQ(drained, 1);
  EXPECT_EQ(pool.tryTake(0), nullptr);
  EXPECT_FALSE(Pool::retain(seat));
}

TEST(Pool, NeverSharesOrLosesASlotUnderRandomUse) {
  constexpr std::size_t kSlots = 3;
  Pool pool(1, 8);
  const std::vector<Seat*> seats = addSlots(pool, kSlots);
  // Not atomic: the leases alone must order these writes.
  std::vector<long> uses(kSlots);
  std::atomic<long> taken{0};
  onThreads(8, [&](int seed) {
    std::mt19937 random(static_cast<unsigned>(seed));
    for (int i = 0; i < 5000; ++i) {
      const std::size_t index = random() % kSlots;
      const auto way = random() % 4;
      const auto deadline = way == 0 ? std::optional(Clock::now() + 20us) : std::nullopt;
      Seat* seat = way == 1 ? pool.tryTake(index)
                            : pool.take({seats[index], way == 2 ? 1U : 0U}, index, deadline);
      if (seat == nullptr) continue;
      const long before = uses[seat->slot->index];
      if (random() % 16 == 0) std::this_thread::yield();
      uses[seat->slot->index] = before + 1;
      ++taken;
      pool.release(*seat);
    }
  });
  EXPECT_EQ(uses[0] + uses[1] + uses[2], taken);
  EXPECT_EQ(pool.stats().busy + pool.stats().queued, 0U);
}

}  // namespace
}  // namespace pyplex::testing
