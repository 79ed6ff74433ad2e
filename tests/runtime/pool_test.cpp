// The pool's queue, with no interpreter.

#include "runtime/scheduler/pool.h"

#include <random>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

using detail::Pool;
using detail::Slot;

struct Recorder final : detail::Waiter {
  void wake(Slot* slot) noexcept override { outcome = slot; }
  std::optional<Slot*> outcome;
};

std::vector<Slot*> addSlots(Pool& pool, std::size_t count) {
  std::vector<Slot*> slots;
  for (std::size_t i = 0; i < count; ++i) slots.push_back(&pool.createSlot(i));
  pool.publish(slots);
  return slots;
}

TEST(Pool, GivesWhicheverFreesFirstToWhoeverCameFirst) {
  Pool pool(1, 8);
  const std::vector<Slot*> slots = addSlots(pool, 2);
  ASSERT_EQ(pool.tryTake(1), slots[1]);
  ASSERT_EQ(pool.tryTake(1), slots[0]);
  Recorder named;
  Recorder first;
  Recorder second;
  pool.enqueue(named, slots[0], false);
  pool.enqueue(first, nullptr, false);
  pool.enqueue(second, nullptr, false);

  pool.release(*slots[1]);
  EXPECT_EQ(first.outcome, slots[1]);
  EXPECT_EQ(pool.tryTake(0), nullptr);
  pool.release(*slots[0]);
  EXPECT_EQ(named.outcome, slots[0]);
  EXPECT_FALSE(second.outcome);
  pool.close();
  EXPECT_EQ(second.outcome, nullptr);
  EXPECT_EQ(pool.stats().waits, 3U);
}

TEST(Pool, KeepsTheSlotsPastItsLimitForThoseWhoNameThem) {
  Pool pool(1, 8);
  const std::vector<Slot*> slots = addSlots(pool, 3);
  pool.limit(1);
  ASSERT_EQ(pool.tryTake(2), slots[0]);
  EXPECT_EQ(pool.take(slots[1], 0, std::nullopt), slots[1]);
  Recorder waiter;
  pool.enqueue(waiter, nullptr, false);
  EXPECT_FALSE(waiter.outcome);
  pool.limit(3);
  EXPECT_EQ(waiter.outcome, slots[2]);
}

TEST(Pool, BoundsOnlyTheCallsThatWait) {
  Pool pool(1, 0);
  addSlots(pool, 1);
  Recorder runs;
  Recorder refused;
  pool.enqueue(runs, nullptr, true);
  EXPECT_TRUE(runs.outcome);
  EXPECT_ERROR(QueueFull, "maxQueuedCalls", pool.enqueue(refused, nullptr, true));
  EXPECT_EQ(pool.stats().rejected, 1U);
}

TEST(Pool, DrainsARetiredSlotAtItsLastRelease) {
  Pool pool(1, 8);
  Slot& slot = *addSlots(pool, 1)[0];
  int drained = 0;
  slot.onDrained = [&] { ++drained; };
  ASSERT_EQ(pool.tryTake(0), &slot);
  pool.retire(slot);
  EXPECT_EQ(drained, 0);
  pool.release(slot);
  EXPECT_EQ(drained, 1);
  EXPECT_EQ(pool.tryTake(0), nullptr);
  EXPECT_FALSE(Pool::retain(slot));
}

TEST(Pool, NeverSharesOrLosesASlotUnderRandomUse) {
  constexpr std::size_t kSlots = 3;
  Pool pool(1, 8);
  const std::vector<Slot*> slots = addSlots(pool, kSlots);
  // Not atomic: the leases alone must order these writes.
  std::vector<long> uses(kSlots);
  std::atomic<long> taken{0};
  onThreads(8, [&](int seed) {
    std::mt19937 random(static_cast<unsigned>(seed));
    for (int i = 0; i < 5000; ++i) {
      const std::size_t index = random() % kSlots;
      const auto way = random() % 4;
      const auto deadline = way == 0 ? std::optional(Clock::now() + 20us) : std::nullopt;
      Slot* slot = way == 1 ? pool.tryTake(index)
                            : pool.take(way == 2 ? slots[index] : nullptr, index, deadline);
      if (slot == nullptr) continue;
      const long before = uses[slot->index];
      if (random() % 16 == 0) std::this_thread::yield();
      uses[slot->index] = before + 1;
      ++taken;
      pool.release(*slot);
    }
  });
  EXPECT_EQ(uses[0] + uses[1] + uses[2], taken);
  EXPECT_EQ(pool.stats().busy + pool.stats().queued, 0U);
}

}  // namespace
}  // namespace pyplex::testing
