// Dynamic batching. A long wait makes a batch leave exactly when it is full.
#include <atomic>
#include <memory>
#include <mutex>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// Doubles each number, and says how many rows it was called with.
constexpr const char* kDoubler = R"(
import time
def f(xs, factor=2):
    if any(x < 0 for x in xs):
        raise ValueError('a negative input')
    while 999 in xs:
        time.sleep(0.005)
    return {'y': [x * factor for x in xs], 'rows': [len(xs)] * len(xs), 'nothing': None}
)";

Args numbers(const std::vector<int>& values) { return {Value(values)}; }

Value doubled(const std::vector<int>& values, int rows) {
  return Value::dict(
      {{"y", values}, {"rows", std::vector<int>(values.size(), rows)}, {"nothing", nullptr}});
}

class Batching : public ::testing::Test {
 protected:
  static InterpreterOptions managerOptions() {
    InterpreterOptions options = optionsFor(1);
    options.maxQueuedCalls = 4;
    return options;
  }

  /// Batching begins once one call has been answered, and that call does not wait.
  Batcher started(BatcherOptions options, const char* code = kDoubler) {
    Batcher batcher(define(manager_, code), std::move(options));
    batcher(numbers({1}));
    return batcher;
  }

  const InterpreterManager manager_{managerOptions()};
};

TEST_F(Batching, EachCallerGetsItsOwnRows) {
  std::atomic<std::size_t> rowsSeen{0};
  const Batcher batcher = started(
      {.maxRows = 4, .maxWait = 1h, .onBatch = [&](std::size_t rows) { rowsSeen += rows; }});
  auto first = batcher.callAsync(numbers({1}));
  auto second = batcher.callAsync(numbers({2, 3}));
  EXPECT_EQ(batcher(numbers({4})), doubled({8}, 4));
  EXPECT_EQ(first.get(), doubled({2}, 4));
  EXPECT_EQ(second.get(), doubled({4, 6}, 4));
  EXPECT_EQ(rowsSeen, 4U);
}

TEST_F(Batching, OnlyLikeCallsAreJoined) {
  const Batcher batcher = started({.maxRows = 2, .maxWait = 1h});
  auto three = batcher.callAsync(numbers({1}), {{"factor", 3}});
  auto four = batcher.callAsync(numbers({1}), {{"factor", 4}});
  auto withGradients = batcher.callAsync(numbers({1}), {{"factor", 4}}, {.recordGradients = true});
  EXPECT_EQ(batcher(numbers({2}), {{"factor", 3}}), doubled({6}, 2));
  EXPECT_EQ(batcher(numbers({2}), {{"factor", 4}}, {.recordGradients = true}), doubled({8}, 2));
  EXPECT_EQ(four.wait_for(0s), std::future_status::timeout);
  EXPECT_EQ(batcher(numbers({3}), {{"factor", 4}}), doubled({12}, 2));
  EXPECT_EQ(three.get(), doubled({3}, 2));
  EXPECT_EQ(four.get(), doubled({4}, 2));
  EXPECT_EQ(withGradients.get(), doubled({4}, 2));
}

TEST_F(Batching, SomeCallsDoNotWaitForOthers) {
  EXPECT_EQ(started({.maxWait = 1ms})(numbers({5})), doubled({10}, 1));
  const Batcher batcher = started({.maxRows = 2, .maxWait = 1h});
  EXPECT_EQ(batcher(numbers({1, 2, 3})), doubled({2, 4, 6}, 3));
  EXPECT_EQ(batcher(numbers({})), doubled({}, 0));
  const InterpreterSession session = manager_.acquire();
  EXPECT_EQ(batcher(numbers({5})), doubled({10}, 1));
}

TEST_F(Batching, ACallWithADeadlineSendsItsBatchOffEarly) {
  const Batcher batcher = started({.maxWait = 1h});
  auto patient = batcher.callAsync(numbers({1}));
  EXPECT_EQ(batcher(numbers({2}), {}, CallOptions::withTimeout(4s)), doubled({4}, 2));
  EXPECT_EQ(patient.get(), doubled({2}, 2));
}

TEST_F(Batching, ACallThatRaisesOrNeverEndsFailsNoOther) {
  const Batcher batcher = started({.maxRows = 2, .maxWait = 1h});
  auto good = batcher.callAsync(numbers({1}));
  EXPECT_ERROR(PythonError, "a negative input", batcher(numbers({-1})));
  EXPECT_EQ(good.get(), doubled({2}, 1));

  good = batcher.callAsync(numbers({1}));
  EXPECT_THROW(batcher(numbers({999}), {}, CallOptions::withTimeout(500ms)), DeadlineExceeded);
  EXPECT_EQ(good.get(), doubled({2}, 1));
}

TEST_F(Batching, HalvingFindsABadCall) {
  const ReplicatedObj model = define(manager_, kDoubler);
  const Batcher batcher(model, {.maxRows = 4, .maxWait = 1h});
  batcher(numbers({1}));
  std::array good{batcher.callAsync(numbers({1})), batcher.callAsync(numbers({2})),
                  batcher.callAsync(numbers({3}))};
  EXPECT_ERROR(PythonError, "a negative input", batcher(numbers({-1})));
  EXPECT_EQ(good[0].get(), doubled({2}, 2));
  EXPECT_EQ(good[2].get(), doubled({6}, 1));
  EXPECT_EQ(model.queueStats().reruns, 4U);
}

TEST(BatchingOnTwo, HalvingFindsACallThatNeverEnds) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj model = define(manager, kDoubler);
  model.preload();
  const Batcher batcher(model, {.maxRows = 8, .maxWait = 1h});
  batcher(numbers({1}));
  const CallOptions options = CallOptions::withTimeout(6s);
  auto endless = batcher.callAsync(numbers({999}), {}, options);
  std::array<std::future<Value>, 7> good;
  for (auto& call : good) call = batcher.callAsync(numbers({1}), {}, options);
  for (auto& call : good) EXPECT_EQ(call.get()["y"], Value::list({2}));
  EXPECT_THROW(endless.get(), DeadlineExceeded);
}

TEST_F(Batching, ABatchIsNotShedForACallThatHasLeftIt) {
  const Batcher batcher = started({.maxWait = 0s});
  for (int i = 0; i < 3; ++i) batcher.callAsync(numbers({1})).get();
  std::optional session(manager_.acquire());
  auto hasty = batcher.callAsync(numbers({1}), {}, CallOptions::withTimeout(300ms));
  std::this_thread::sleep_for(100ms);
  auto patient = batcher.callAsync(numbers({2}), {}, CallOptions::withTimeout(1h));
  EXPECT_THROW(hasty.get(), DeadlineExceeded);
  session.reset();
  EXPECT_EQ(patient.get(), doubled({4}, 1));
}

TEST_F(Batching, ABatchThatNeedsOverHalfOfItsTimeIsNotGivenUp) {
  const ReplicatedObj model = define(manager_, R"(
import time
def f(xs):
    time.sleep(xs[0] / 10)
    return xs
)");
  const Batcher batcher(model, {.maxRows = 2, .maxWait = 1h});
  batcher(numbers({0}));
  auto first = batcher.callAsync(numbers({25}), {}, CallOptions::withTimeout(4s));
  EXPECT_EQ(batcher(numbers({1}), {}, CallOptions::withTimeout(4s)), Value::list({1}));
  EXPECT_EQ(first.get(), Value::list({25}));
  EXPECT_EQ(model.queueStats().reruns, 0U);
}

TEST_F(Batching, ABatchGrowsWhileTheInterpretersAreBusyAndDeadlinesStillPass) {
  const Batcher batcher = started({.maxWait = 0s});
  std::optional session(manager_.acquire());
  auto first = batcher.callAsync(numbers({1}));
  auto second = batcher.callAsync(numbers({2}));
  auto late = batcher.callAsync(numbers({3}), {}, CallOptions::withTimeout(10ms));
  auto last = batcher.callAsync(numbers({4}));
  EXPECT_THROW(late.get(), DeadlineExceeded);
  session.reset();
  EXPECT_EQ(first.get(), doubled({2}, 3));
  EXPECT_EQ(second.get(), doubled({4}, 3));
  EXPECT_EQ(last.get(), doubled({8}, 3));
}

TEST_F(Batching, TheQueueIsBounded) {
  const Batcher batcher = started({.maxRows = 5, .maxWait = 1h});
  std::vector<std::future<Value>> waiting(4);
  for (auto& future : waiting) future = batcher.callAsync(numbers({1}));
  bool wasCalledBack = false;
  const auto done = [&](const Value&, const std::exception_ptr&) { wasCalledBack = true; };
  EXPECT_ERROR(QueueFull, "maxQueuedCalls", batcher.callAsync(numbers({1}), {}, {}, done));
  EXPECT_EQ(batcher(numbers({2})), doubled({4}, 5));
  for (auto& future : waiting) EXPECT_EQ(future.get(), doubled({2}, 5));
  EXPECT_FALSE(wasCalledBack);
}

TEST_F(Batching, SizesThatAgreeByChanceLeakNoRows) {
  std::vector<bool> reports;
  const Batcher batcher(
      define(manager_, "def f(xs): return [xs, [-x for x in xs]]"),
      {.maxRows = 2, .maxWait = 1h, .onUnbatchable = [&](bool is) { reports.push_back(is); }});
  batcher(numbers({0, 0}));
  auto first = batcher.callAsync(numbers({1}));
  EXPECT_EQ(batcher(numbers({2})), Value(std::vector<std::vector<int>>{{2}, {-2}}));
  EXPECT_EQ(first.get(), Value(std::vector<std::vector<int>>{{1}, {-1}}));
  // Batching has ended, so this does not wait.
  EXPECT_EQ(batcher(numbers({3}))[0], Value(std::vector{3}));
  EXPECT_EQ(reports, std::vector{true});
}

TEST_F(Batching, SelectLeavesOutWhatHasNoRows) {
  const char* code = "def f(xs): return [len(xs)] * len(xs), sum(xs)";
  std::vector<bool> reports;
  const Batcher whole =
      started({.maxWait = 1h, .onUnbatchable = [&](bool is) { reports.push_back(is); }}, code);
  EXPECT_EQ(whole(numbers({7}))[1], 7);
  EXPECT_EQ(reports, std::vector{false});

  const Batcher selecting = started(
      {.maxRows = 2, .maxWait = 1h, .select = [](const Value& all) { return all[0]; }}, code);
  auto first = selecting.callAsync(numbers({1}));
  EXPECT_EQ(selecting(numbers({1})), Value(std::vector{2}));
  EXPECT_EQ(first.get(), Value(std::vector{2}));
}

TEST_F(Batching, ItGoesOnAfterAHookOrACallbackRunsOutOfMemory) {
  const auto failFirst = [batches = 0](std::size_t) mutable {
    if (++batches == 1) throw std::bad_alloc();
  };
  const Batcher batcher(define(manager_, kDoubler),
                        {.maxRows = 2, .maxWait = 0s, .onBatch = failFirst});
  const auto failureOfCall = [&](bool callbackThrows) {
    const auto failure = std::make_shared<std::promise<bool>>();
    batcher.callAsync(numbers({1}), {}, {}, [=](const Value&, const std::exception_ptr& error) {
      failure->set_value(error != nullptr);
      if (callbackThrows) throw std::bad_alloc();
    });
    return failure->get_future().get();
  };
  EXPECT_FALSE(failureOfCall(false));  // The first runs alone.
  EXPECT_TRUE(failureOfCall(true));
  EXPECT_FALSE(failureOfCall(true));
  EXPECT_FALSE(failureOfCall(false));
}

TEST_F(Batching, ACallOutlivesItsBatcherAndThenLetsItGo) {
  const auto token = std::make_shared<int>();
  auto future =
      started({.maxWait = 20ms, .onBatch = [token](std::size_t) {}}).callAsync(numbers({3}));
  EXPECT_EQ(future.get(), doubled({6}, 1));
  EXPECT_TRUE(eventually([&] { return token.use_count() == 1; }));
}

TEST_F(Batching, ShutdownFailsTheWaitingCallsBeforeItReturns) {
  const Batcher batcher = started({.maxWait = 1h});
  auto waiting = batcher.callAsync(numbers({1}));
  auto blocked = std::async(std::launch::async, [&] { return batcher(numbers({2})); });
  EXPECT_TRUE(manager_.shutdown(Clock::now() + 60s));
  ASSERT_EQ(waiting.wait_for(0s), std::future_status::ready);
  EXPECT_THROW(waiting.get(), ShutdownError);
  EXPECT_THROW(blocked.get(), ShutdownError);
  EXPECT_THROW(batcher.callAsync(numbers({1})), ShutdownError);
}

TEST_F(Batching, BadOptionsAreRefused) {
  const ReplicatedObj model = define(manager_, kDoubler);
  EXPECT_ERROR(InvalidArgument, "refers to nothing", Batcher{ReplicatedObj()});
  EXPECT_ERROR(InvalidArgument, "maxRows", Batcher{model, {.maxRows = 0}});
  EXPECT_ERROR(InvalidArgument, "maxWait", Batcher{model, {.maxWait = -1s}});
  EXPECT_ERROR(InvalidArgument, "callback", Batcher(model).callAsync({}, {}, {}, nullptr));
}

TEST(BatchingUnderLoad, EveryAnswerIsTheCallersOwn) {
  const InterpreterManager manager(optionsFor(2));
  const Batcher batcher(define(manager, kDoubler), {.maxRows = 5, .maxWait = 200us});
  onThreads(8, [&](int thread) {
    for (int i = 0; i < 100; ++i) {
      const int x = 1000 * (thread + 1) + i;
      if (i % 17 == 16) {
        EXPECT_THROW(batcher(numbers({-x})), PythonError);
      } else {
        const std::size_t rows = 1 + i % 3;
        EXPECT_EQ(batcher(numbers(std::vector(rows, x)))["y"], Value(std::vector(rows, 2 * x)));
      }
    }
  });
}

}  // namespace
}  // namespace pyplex::testing
