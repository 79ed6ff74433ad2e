#include <gtest/gtest.h>

#include <future>

#include "base/spinner.h"
#include "base/task_queue.h"
#include "base/usage_gate.h"

namespace pyplex::base {
namespace {

TEST(UsageGate, LetsOthersJoinOnlyWhileSomeoneIsInside) {
  UsageGate gate;
  ASSERT_TRUE(gate.tryEnter());
  gate.close();
  EXPECT_FALSE(gate.tryEnter());
  ASSERT_TRUE(gate.tryJoin());
  gate.leave();
  EXPECT_FALSE(gate.waitUntilEmpty(Clock::now()));
  std::thread last([&] { gate.leave(); });
  EXPECT_TRUE(gate.waitUntilEmpty());
  last.join();
  EXPECT_FALSE(gate.tryJoin());
}

TEST(TaskThreads, RunWhatWasPostedBeforeTheyFinish) {
  std::vector<int> order;
  TaskThreads thread;
  for (int i = 0; i < 3; ++i) thread.post([&order, i] { order.push_back(i); });
  EXPECT_TRUE(thread.finish(fromNow(kForever)));
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
  EXPECT_FALSE(thread.post([] {}));
}

TEST(TaskThreads, LeaveATaskThatOutlastsTheDeadline) {
  std::promise<void> proceed;
  TaskThreads thread;
  thread.post([waiting = proceed.get_future().share()] { waiting.wait(); });
  EXPECT_FALSE(thread.finish(Clock::now()));
  proceed.set_value();
}

TEST(Spinner, GivesUpAndThenSpinsEverLessOften) {
  Spinner spinner;
  int spins = 0;
  for (int wait = 0; wait < 1000; ++wait) {
    int looks = 0;
    EXPECT_FALSE(spinner.spinUntil([&] { return ++looks < 0; }));
    spins += looks > 1 ? 1 : 0;
  }
  EXPECT_LT(spins, 20);
  EXPECT_TRUE(spinner.spinUntil([] { return true; }));
}

}  // namespace
}  // namespace pyplex::base
