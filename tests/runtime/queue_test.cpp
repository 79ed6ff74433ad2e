// Who goes first, and who is refused.

#include <mutex>

#include "tests/runtime/blocker.h"

namespace pyplex::testing {
namespace {

constexpr const char* kSleeper = R"(
import time
def f(seconds):
    time.sleep(seconds)
    return seconds
)";

class Queue : public ::testing::Test {
 protected:
  Queue() {
    first_.preload();
    second_.preload();
  }

  /// Keeps the one interpreter busy until order().
  void hold() {
    holder_ = define(manager_, "from blocker import block as f").callAsync({});
    blocker_.awaitEntry();
  }

  void add(const ReplicatedObj& model, char label, double seconds, int priority = 0) {
    ++added_;
    model.callAsync({seconds}, {}, {.priority = priority},
                    [this, label](const Value&, const std::exception_ptr& error) {
                      const std::lock_guard lock(mutex_);
                      order_ += error ? '!' : label;
                    });
  }

  std::string order() {
    blocker_.release();
    EXPECT_TRUE(eventually([this] {
      const std::lock_guard lock(mutex_);
      return order_.size() == added_;
    }));
    return order_;
  }

  std::mutex mutex_;
  std::string order_;
  std::size_t added_ = 0;
  const InterpreterManager manager_{optionsFor(1)};
  Blocker blocker_{manager_};
  const ReplicatedObj first_ = define(manager_, kSleeper);
  const ReplicatedObj second_ = define(manager_, kSleeper);
  std::future<Value> holder_;
};

TEST_F(Queue, AQuickModelDoesNotWaitForASlowOnesWholeQueue) {
  hold();
  for (int i = 0; i < 5; ++i) add(first_, 's', 0.1);
  add(second_, 'q', 0);
  EXPECT_EQ(first_.queueStats().queued, 5U);
  EXPECT_LE(order().find('q'), 1U);
}

TEST_F(Queue, PrioritiesOrderModelsAndThenCalls) {
  second_.setQueueOptions({.priority = 1});
  hold();
  add(first_, 'd', 0);
  add(first_, 'c', 0, 5);
  add(second_, 'b', 0, -1);
  add(second_, 'a', 0);
  EXPECT_EQ(order(), "abcd");
}

TEST_F(Queue, ACallThatCannotFinishInTimeIsRefusedAtOnce) {
  for (int i = 0; i < 3; ++i) first_.callAsync({0.2}).get();
  hold();
  for (int i = 0; i < 10; ++i) add(first_, 's', 0);
  EXPECT_ERROR(Overloaded, "too busy", first_({0.2}, {}, CallOptions::withTimeout(1s)));
  EXPECT_EQ(first_.queueStats().shed, 1U);
  EXPECT_EQ(order(), "ssssssssss");
}

TEST_F(Queue, AModelsPriorityDoesNotStarveASession) {
  second_.setQueueOptions({.priority = 1});
  hold();
  auto session = std::async(std::launch::async, [this] {
    const InterpreterSession held = manager_.acquire();
    return second_.queueStats().queued;
  });
  ASSERT_TRUE(eventually([this] { return manager_.stats().queued == 1; }));
  add(second_, 'a', 0);
  EXPECT_EQ(order(), "a");
  EXPECT_EQ(session.get(), 1U);
}

TEST(QueueLimit, AStuckCallDoesNotCount) {
  const InterpreterManager manager(impatientOptions(2));
  const Blocker blocker(manager);
  const ReplicatedObj limited =
      define(manager, "import blocker\nf = lambda waits=True: blocker.block() if waits else 7");
  limited.setQueueOptions({.maxConcurrency = 1});
  blocker.outlast(limited);
  EXPECT_EQ(limited({false}), Value(7));
}

TEST(QueueLimit, AModelRunsNoMoreCallsAtOnceThanItMay) {
  const InterpreterManager manager(optionsFor(2));
  Blocker blocker(manager);
  const ReplicatedObj limited = define(manager, "from blocker import block as f");
  limited.setQueueOptions({.maxConcurrency = 1});
  std::array calls{limited.callAsync({}), limited.callAsync({})};
  blocker.awaitEntry();
  EXPECT_EQ(define(manager, kSleeper)({0}), Value(0));
  EXPECT_EQ(limited.queueStats().queued, 1U);
  blocker.release();
  for (std::future<Value>& call : calls) call.get();
}

TEST(Streams, TheyAreSpreadBoundedAndCounted) {
  InterpreterOptions options = optionsFor(2);
  options.maxOpenStreams = 4;
  const InterpreterManager manager(options);
  const ReplicatedObj model = define(manager, "def f():\n while True: yield id(None)");
  std::vector<ResultStream> streams;
  std::map<std::int64_t, int> byInterpreter;
  for (int i = 0; i < 4; ++i) {
    ++byInterpreter[streams.emplace_back(model.stream()).next()->toInt()];
  }
  EXPECT_EQ(byInterpreter.begin()->second, 2);
  EXPECT_EQ(manager.stats().openStreams, 4U);
  EXPECT_ERROR(QueueFull, "maxOpenStreams", model.stream());
  streams.clear();
  EXPECT_TRUE(eventually([&] { return manager.stats().openStreams == 0; }));
}

TEST(Streams, OneCanBeReadWithoutBlocking) {
  const InterpreterManager manager(optionsFor(1));
  ResultStream stream = define(manager, "def f(): yield 7").streamAsync();
  for (const std::optional<Value>& expected : {std::optional<Value>(7), std::optional<Value>()}) {
    const auto item = std::make_shared<std::promise<std::optional<Value>>>();
    stream.nextAsync([item](std::optional<Value> value, const std::exception_ptr& error) {
      error ? item->set_exception(error) : item->set_value(std::move(value));
    });
    EXPECT_EQ(item->get_future().get(), expected);
  }
}

}  // namespace
}  // namespace pyplex::testing
