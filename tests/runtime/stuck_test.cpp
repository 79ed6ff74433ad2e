// Interpreters that native code does not give back: noticing them, and replacing them.

#include <atomic>

#include "tests/runtime/blocker.h"

namespace pyplex::testing {
namespace {

constexpr const char* kBlock = "from blocker import block as f";

TEST(Stuck, ACallBehindABlockedReleaseShowsIt) {
  const InterpreterManager manager(impatientOptions(1));
  Blocker blocker(manager);
  const ReplicatedObj one = define(manager, "def f(): return 1");
  one.preload();
  {
    const InterpreterSession session = manager.acquire();
    session.exec("import blocker\nclass Hangs:\n  def __del__(self): blocker.block()");
    session.eval("Hangs()");
  }
  blocker.awaitEntry();
  EXPECT_ERROR(DeadlineExceeded, "before it could start",
               one({}, {}, CallOptions::withTimeout(50ms)));
  EXPECT_TRUE(eventually([&] { return manager.stats().stuck == 1; }));
  blocker.release();
  EXPECT_EQ(one(), Value(1));
  EXPECT_EQ(manager.stats().stuck, 0U);
}

TEST(Stuck, ACallDoesNotKeepADroppedModel) {
  std::atomic<int> loaded{0};
  std::atomic<int> freed{0};
  const InterpreterManager manager(impatientOptions(2));
  const Blocker blocker(manager);
  manager.registerFunction("host", "loaded", [&](const Args&, const Kwargs&) { return ++loaded; });
  manager.registerFunction("host", "freed", [&](const Args&, const Kwargs&) { return ++freed; });
  ReplicatedObj model = define(manager, R"(
import blocker, host
class Model:
    def __init__(self): host.loaded()
    def __call__(self): blocker.block()
    def __del__(self): host.freed()
f = Model()
)");
  model.preload();
  blocker.outlast(model);
  model = {};
  EXPECT_TRUE(eventually([&] { return freed == 1; }));
  manager.grow(1);
  EXPECT_EQ(loaded, 2);
}

TEST(Stuck, AQueuedCallKeepsItsModel) {
  const InterpreterManager manager(optionsFor(1));
  ReplicatedObj next = define(manager, "import itertools\nf = itertools.count().__next__");
  std::future<Value> second;
  {
    const InterpreterSession session = manager.acquire();
    EXPECT_EQ(next(), Value(0));
    second = next.callAsync();
    next = {};
  }
  EXPECT_EQ(second.get(), Value(1));
}

TEST(Stuck, PreloadPassesOverOneThatSticksWhileItWaits) {
  const InterpreterManager manager(impatientOptions(2));
  const Blocker blocker(manager);
  const ReplicatedObj block = define(manager, kBlock);
  block.preload();
  std::future<Value> late = block.callAsync({}, {}, CallOptions::withTimeout(1s));
  blocker.awaitEntry();
  define(manager, "f = int").preload();
  EXPECT_EQ(manager.stats().stuck, 1U);
  EXPECT_THROW(late.get(), DeadlineExceeded);
}

TEST(Replacement, ReplacesStuckInterpretersUpToItsLimit) {
  std::promise<std::size_t> attempt;
  InterpreterOptions options = impatientOptions(1);
  options.replacement = {1, 10ms, [&](std::size_t index, const std::exception_ptr& error) {
                           error ? attempt.set_exception(error) : attempt.set_value(index);
                         }};
  const InterpreterManager manager(options);
  const Blocker blocker(manager);
  const ReplicatedObj block = define(manager, kBlock);
  block.preload();
  const Interpreter first = manager.allInstances()[0];
  blocker.outlast(block);
  EXPECT_EQ(attempt.get_future().get(), 0U);
  EXPECT_NE(manager.acquire().interpreter(), first);
  EXPECT_FALSE(manager.stats().replacingSince);

  blocker.outlast(block);
  EXPECT_TRUE(eventually([&] { return manager.stats().stuck == 1; }));
  std::this_thread::sleep_for(100ms);
  EXPECT_EQ(manager.stats().replacements, 1U);
}

TEST(Replacement, TriesAgainAfterAFailure) {
  std::atomic<int> starts{0};
  std::vector<bool> failures;
  std::promise<void> replaced;
  InterpreterOptions options = impatientOptions(1);
  options.environmentFor = [&](std::size_t) {
    if (++starts == 2) throw std::runtime_error("not now");
    return EnvironmentVariables();
  };
  options.replacement = {5, 0ms, [&](std::size_t, const std::exception_ptr& error) {
                           failures.push_back(error != nullptr);
                           if (!error) replaced.set_value();
                         }};
  const InterpreterManager manager(options);
  const Blocker blocker(manager);
  const ReplicatedObj block = define(manager, kBlock);
  block.preload();
  blocker.outlast(block);
  replaced.get_future().wait();
  EXPECT_EQ(failures, (std::vector{true, false}));
  EXPECT_EQ(manager.stats().stuck, 0U);
}

TEST(Shutdown, ReportsWhetherEverythingEnded) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj one = define(manager, "def f(): return 1");
  EXPECT_TRUE(manager.shutdown(Clock::time_point::max()));
  EXPECT_TRUE(manager.shutdown(Clock::now()));
  EXPECT_THROW(one(), ShutdownError);
  EXPECT_THROW(manager.acquire(), ShutdownError);
  EXPECT_THROW(manager.grow(1), ShutdownError);
  EXPECT_THROW(manager.replace(0), ShutdownError);
}

TEST(Shutdown, RunsTheCallbacksBehindThoseThatBlockBeforeItReturns) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj model = define(manager, "f = int");
  std::promise<void> release;
  const auto started = std::make_shared<std::atomic<int>>(0);
  // The first two block.
  const ResultCallback callback = [started, released = release.get_future().share()](
                                      const Value&, const std::exception_ptr&) {
    if (++*started <= 2) released.wait();
  };
  {
    const InterpreterSession busy = manager.acquire();
    for (int i = 0; i < 10; ++i) model.callAsync({}, {}, CallOptions::withTimeout(1ms), callback);
    ASSERT_TRUE(eventually([&] { return *started == 1 && manager.stats().queued == 0; }));
  }
  EXPECT_FALSE(manager.shutdown(Clock::now()));
  EXPECT_EQ(*started, 10);
  release.set_value();
}

TEST(Shutdown, NeverCallsBackACallThatItRefused) {
  for (int round = 0; round < 5; ++round) {
    std::atomic<int> accepted{0};
    std::atomic<int> answered{0};
    std::atomic<bool> hasShutDown{false};
    const InterpreterManager manager(optionsFor(1));
    const ReplicatedObj model = define(manager, "f = int");
    std::vector<std::thread> callers(3);
    for (std::thread& caller : callers) {
      caller = std::thread([&] {
        while (!hasShutDown) {
          try {
            model.callAsync({}, {}, {},
                            [&](const Value&, const std::exception_ptr&) { ++answered; });
            ++accepted;
          } catch (const Error&) {
            continue;
          }
        }
      });
    }
    EXPECT_TRUE(eventually([&] { return answered > 0; }));
    EXPECT_TRUE(manager.shutdown(Clock::time_point::max()));
    hasShutDown = true;
    for (std::thread& caller : callers) caller.join();
    EXPECT_EQ(answered.load(), accepted.load());
  }
}

TEST(Shutdown, RunsNoneOfTheHostsCodeAfterItsDeadline) {
  const InterpreterManager manager(impatientOptions(2));
  Blocker blocker(manager);
  std::array<int, 2> ended{};
  ASSERT_EQ(pipe(ended.data()), 0);
  // Python holds the only copy of the function, and drops it after the shutdown.
  auto owned = std::make_shared<int>();
  const std::weak_ptr<int> function = owned;
  const ReplicatedObj late = define(manager, R"(
import atexit, blocker, os, sys
sys.held = []
def f(descriptor):
    atexit.register(os.write, descriptor, b"x")
    atexit.register(sys.held.clear)
    blocker.block()
    while True: pass
)");
  late.preload();
  for (const Interpreter& interpreter : manager.allInstances()) {
    const InterpreterSession session = interpreter.acquireSession();
    session.global("sys", "held")
        .attr("append")(
            {session.fromFunction([owned](const Args&, const Kwargs&) { return *owned; })});
  }
  owned.reset();

  std::vector<std::exception_ptr> outcomes;
  late.callAsync({ended[1]}, {}, {},
                 [&](const Value&, const std::exception_ptr& error) { outcomes.push_back(error); });
  std::future<Value> timed = late.callAsync({ended[1]}, {}, CallOptions::withTimeout(1h));
  blocker.awaitEntry();
  blocker.awaitEntry();
  EXPECT_FALSE(manager.shutdown(Clock::now() + 1s));
  ASSERT_EQ(outcomes.size(), 1U);
  EXPECT_THROW(std::rethrow_exception(outcomes[0]), ShutdownError);
  EXPECT_THROW(timed.get(), ShutdownError);

  // Both calls are still interrupted, or they would spin for good.
  blocker.release();
  for (char byte = 0, count = 0; count < 2; ++count) ASSERT_EQ(read(ended[0], &byte, 1), 1);
  EXPECT_FALSE(function.expired());
  EXPECT_EQ(outcomes.size(), 1U);
  for (const int end : ended) close(end);
}

}  // namespace
}  // namespace pyplex::testing
