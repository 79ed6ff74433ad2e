// Warming up, while interpreters come and go.

#include <atomic>
#include <mutex>

#include "tests/runtime/blocker.h"

namespace pyplex::testing {
namespace {

constexpr const char* kRecorder = R"(
class Recorder(list):
    def __call__(self, item, times=1):
        self.append(item)
        return item * times
f = Recorder()
)";

void expectEachHasSeen(const InterpreterManager& manager, const ReplicatedObj& recorder,
                       const std::vector<int>& items) {
  for (const Interpreter& interpreter : manager.allInstances()) {
    const InterpreterSession session = interpreter.acquireSession();
    EXPECT_EQ(recorder.method("copy")(), Value(items)) << "interpreter " << interpreter.index();
  }
}

TEST(WarmUp, RunsEverySampleEverywhereAndReturnsTheResults) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj recorder = define(manager, kRecorder);
  EXPECT_EQ(recorder.warmUpWith({{{1}}, {{2}, {{"times", 3}}}}), (std::vector<Value>{1, 6}));
  EXPECT_TRUE(recorder.warmUpWith({}).empty());
  manager.grow(1);
  expectEachHasSeen(manager, recorder, {1, 2});
}

/// A model that counts its calls, and expects no two of them to overlap.
ReplicatedObj visitedInTurn(const InterpreterManager& manager, std::atomic<int>& calls) {
  const auto inside = std::make_shared<std::atomic<int>>(0);
  manager.registerFunction("host", "visit", [inside, &calls](const Args&, const Kwargs&) {
    EXPECT_EQ(++*inside, 1);
    std::this_thread::sleep_for(50ms);
    --*inside;
    return ++calls;
  });
  return define(manager, "from host import visit as f");
}

TEST(WarmUp, RollsThroughHalfOfTheInterpretersAtATime) {
  std::atomic<int> calls{0};
  const InterpreterManager manager(optionsFor(3));
  visitedInTurn(manager, calls).warmUpWith({{}}, {.rolling = true});
  EXPECT_EQ(calls, 3);
}

TEST(WarmUp, StillRollsWhereItHadToWaitBehindLongCalls) {
  std::atomic<int> calls{0};
  const InterpreterManager manager(impatientOptions(3));
  const ReplicatedObj model = visitedInTurn(manager, calls);
  std::future<void> warming;
  {
    const std::array busy{manager.acquire(), manager.acquire(), manager.acquire()};
    warming = std::async(std::launch::async,
                         [&] { model.warmUpWith({{}}, {.rolling = true, .timeout = 60s}); });
    ASSERT_TRUE(eventually([&] { return manager.stats().queued == 3; }));
  }
  warming.get();
  // It returns once one interpreter is warm, and the others follow.
  EXPECT_TRUE(eventually([&] { return calls == 3; }));
  EXPECT_TRUE(eventually([&] { return calls == 3; }));
}

TEST(WarmUp, ReachesAnInterpreterThatIsAddedMeanwhile) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj recorder = define(manager, kRecorder);
  std::future<void> warming;
  {
    const InterpreterSession busy = manager.acquire();
    warming = std::async(std::launch::async, [&] { recorder.warmUp({7}); });
    ASSERT_TRUE(eventually([&] { return manager.stats().queued == 1; }));
    manager.grow(1);
  }
  warming.get();
  expectEachHasSeen(manager, recorder, {7});
}

TEST(WarmUp, ReachesAnInterpreterThatIsBusyWithEarlierWarmUps) {
  const InterpreterManager manager(impatientOptions(1));
  Blocker blocker(manager);
  const ReplicatedObj slow = define(manager, R"(
import blocker, os
def f(): os.environ["PYPLEX_INTERPRETER"] == "1" and blocker.block()
)");
  slow.warmUp();
  std::future<void> growing = std::async(std::launch::async, [&] { manager.grow(1); });
  blocker.awaitEntry();
  const ReplicatedObj recorder = define(manager, kRecorder);
  recorder.warmUp({7});
  blocker.release();
  growing.get();
  expectEachHasSeen(manager, recorder, {7});
}

TEST(WarmUp, ThatNowThrowsFailsOnlyItsOwnModel) {
  std::mutex mutex;
  std::string logged;
  std::atomic<bool> isBroken{false};
  InterpreterOptions options = optionsFor(1);
  options.logger = [&](const LogRecord& record) {
    const std::lock_guard lock(mutex);
    logged += record.message;
  };
  const InterpreterManager manager(options);
  const ReplicatedObj fragile = manager.replicate(
      [&](InterpreterSession& session) { return session.eval(isBroken ? "missing_name" : "int"); });
  const ReplicatedObj recorder = define(manager, kRecorder);
  fragile.preload();
  recorder.warmUp({7});

  isBroken = true;
  manager.replace(0);
  expectEachHasSeen(manager, recorder, {7});
  EXPECT_NE(logged.find("missing_name"), std::string::npos);
  EXPECT_ERROR(PythonError, "missing_name", fragile());
  isBroken = false;
  EXPECT_EQ(fragile(), Value(0));
}

/// Starts a call that stays in `blocker` until that is released.
std::future<Value> occupyOneInterpreter(const InterpreterManager& manager, const Blocker& blocker) {
  std::future<Value> call = define(manager, "from blocker import block as f").callAsync();
  blocker.awaitEntry();
  return call;
}

TEST(WarmUp, WithATimeoutLeavesABusyInterpreterToWarmWhenItIsFree) {
  const InterpreterManager manager(impatientOptions(2));
  Blocker blocker(manager);
  const ReplicatedObj recorder = define(manager, kRecorder);
  std::future<Value> other = occupyOneInterpreter(manager, blocker);
  EXPECT_EQ(recorder.warmUpWith({{{4}}}, {.rolling = true, .timeout = 1h}), std::vector<Value>{4});
  blocker.release();
  other.get();
  expectEachHasSeen(manager, recorder, {4});
}

TEST(WarmUp, CountsRunningTowardsItsTimeoutButNotWaiting) {
  const InterpreterManager manager(optionsFor(1));
  Blocker blocker(manager);
  const ReplicatedObj spin = define(manager, "def f(forever):\n  while forever: pass");
  spin.preload();
  std::future<Value> other = occupyOneInterpreter(manager, blocker);
  auto warming =
      std::async(std::launch::async, [&] { return spin.warmUpWith({{{false}}}, {.timeout = 1s}); });
  EXPECT_EQ(warming.wait_for(1500ms), std::future_status::timeout);
  blocker.release();
  other.get();
  EXPECT_EQ(warming.get().size(), 1U);

  EXPECT_ERROR(DeadlineExceeded, "running", spin.warmUpWith({{{true}}}, {.timeout = 20ms}));
  const InterpreterSession held = manager.acquire();
  EXPECT_ERROR(DeadlineExceeded, "deadline", spin.warmUpWith({{{true}}}, {.timeout = 20ms}));
}

TEST(WarmUp, ThatLeavesANewInterpreterStuckIsNotRepeated) {
  const InterpreterManager manager(impatientOptions(1));
  const Blocker blocker(manager);
  const ReplicatedObj hangsLater = define(manager, R"(
import blocker, os
def f(): os.environ["PYPLEX_INTERPRETER"] == "1" and blocker.block()
)");
  hangsLater.preload();
  hangsLater.warmUp({}, {}, CallOptions::withTimeout(1s));
  EXPECT_ERROR(StartError, "did not stop after its deadline", manager.grow(1));
  EXPECT_EQ(manager.size(), 1U);
  manager.grow(1);
  EXPECT_EQ(manager.stats().stuck, 0U);
}

}  // namespace
}  // namespace pyplex::testing
