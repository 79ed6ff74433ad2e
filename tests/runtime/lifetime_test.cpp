// Handles, threads and managers that end in any order.

#include <atomic>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

TEST(Lifetime, EveryHandleOutlivesItsManager) {
  std::optional<InterpreterManager> manager(optionsFor(2));
  const ReplicatedObj letters = define(*manager, "def f(): return 'abc'");
  ResultStream stream = letters.stream();
  const Interpreter interpreter = manager->allInstances()[0];
  const InterpreterSession session = interpreter.acquireSession();
  const Obj object = session.eval("[]");
  std::exception_ptr kept;
  try {
    session.exec("raise KeyError('kept')");
  } catch (const PythonError&) {
    kept = std::current_exception();
  }
  manager.reset();

  EXPECT_THROW(letters(), ShutdownError);
  EXPECT_THROW(letters.callAsync(), ShutdownError);
  EXPECT_THROW(letters.warmUp(), ShutdownError);
  EXPECT_THROW(stream.next(), ShutdownError);
  EXPECT_THROW(session.eval("1"), ShutdownError);
  EXPECT_THROW(object.toValue(), ShutdownError);
  onThreads(1, [&](int) { EXPECT_THROW(interpreter.acquireSession(), ShutdownError); });
  EXPECT_ERROR(PythonError, "KeyError: 'kept'", std::rethrow_exception(kept));
}

TEST(Lifetime, DestroyingTheManagerEndsQueuedCallsAndFinishesRunningOnes) {
  std::optional<InterpreterManager> manager(optionsFor(1));
  std::promise<void> entered;
  std::future<Value> queued;
  std::promise<void> bothQueued;
  manager->registerFunction("host", "wait", [&](const Args&, const Kwargs&) {
    entered.set_value();
    bothQueued.get_future().wait();
    queued.wait();
    return "finished";
  });
  const ReplicatedObj wait = define(*manager, "from host import wait as f");
  std::future<Value> running = std::async(std::launch::async, [&] { return wait(); });
  entered.get_future().wait();
  queued = wait.callAsync();
  std::future<Value> blocked = std::async(std::launch::async, [&] { return wait(); });
  ASSERT_TRUE(eventually([&] { return manager->stats().queued == 2; }));
  bothQueued.set_value();
  manager.reset();
  EXPECT_EQ(running.get(), Value("finished"));
  EXPECT_THROW(queued.get(), ShutdownError);
  EXPECT_THROW(blocked.get(), ShutdownError);
}

TEST(Lifetime, ShuttingDownRunsExitHandlersAndSurvivesDaemonThreads) {
  std::atomic<int> exits{0};
  std::optional<InterpreterManager> manager(optionsFor(2));
  manager->registerFunction("host", "exit", [&](const Args&, const Kwargs&) { return ++exits; });
  manager->registerFunction("host", "idle",
                            [](const Args& args, const Kwargs&) { return args[0]; });
  define(*manager, R"(
import atexit, host, threading, time
atexit.register(host.exit)
def forever(step):
    while True: step(0.001)
for step in time.sleep, host.idle, abs:
    threading.Thread(target=forever, args=[step], daemon=True).start()
f = None
)")
      .preload();
  manager.reset();
  EXPECT_EQ(exits, 2);
}

TEST(Lifetime, TheDestructorWaitsForAHostFunctionInADaemonThread) {
  std::optional<InterpreterManager> manager(optionsFor(1));
  std::promise<void> entered;
  std::atomic<bool> returned{false};
  manager->registerFunction("host", "slow", [&](const Args&, const Kwargs&) {
    entered.set_value();
    std::this_thread::sleep_for(300ms);
    return returned = true;
  });
  manager->acquire().exec(
      "import host, threading as t; t.Thread(target=host.slow, daemon=True).start()");
  entered.get_future().wait();
  manager.reset();
  EXPECT_TRUE(returned);
}

TEST(Lifetime, AStuckInterpreterDoesNotHoldUpTheDestructor) {
  InterpreterOptions options = optionsFor(1);
  options.shutdownTimeout = 10ms;
  std::optional<InterpreterManager> manager(options);
  std::promise<void> entered;
  std::promise<void> destroyed;
  manager->registerFunction("host", "wait", [&](const Args&, const Kwargs&) {
    entered.set_value();
    destroyed.get_future().wait();
    return 1;
  });
  std::future<Value> result = define(*manager, "from host import wait as f").callAsync();
  entered.get_future().wait();
  manager.reset();
  destroyed.set_value();
  EXPECT_EQ(result.get(), Value(1));
}

TEST(Lifetime, AManagerMayBeDestroyedFromItsOwnCall) {
  std::optional<InterpreterManager> manager(optionsFor(1));
  manager->registerFunction("host", "stop", [&](const Args&, const Kwargs&) {
    manager.reset();
    return "stopped";
  });
  const ReplicatedObj stop = define(*manager, "from host import stop as f");
  EXPECT_EQ(stop.callAsync().get(), Value("stopped"));
}

TEST(Lifetime, AThreadKeepsItsPythonStateUntilItEnds) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj visit = define(manager, R"(
import threading, weakref
class Mark: pass
local, marks = threading.local(), weakref.WeakSet()
def f(count=False):
    if count: return len(marks)
    seen = hasattr(local, "mark")
    local.mark = Mark()
    marks.add(local.mark)
    return seen
)");
  for (int round = 0; round < 10; ++round) {
    onThreads(8, [&](int) {
      EXPECT_EQ(visit(), Value(false));
      EXPECT_EQ(visit(), Value(true));
    });
  }
  EXPECT_TRUE(eventually([&] { return visit({true}) == Value(0); }));
}

TEST(Lifetime, AThreadsOwnDestructorsMayStillCall) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj one = define(manager, "def f(): return 1");
  std::atomic<std::int64_t> total{0};
  std::thread([&] {
    thread_local const std::shared_ptr<void> last(nullptr, [&](void*) { total += one().toInt(); });
    total += one().toInt();
  }).join();
  EXPECT_EQ(total, 2);
}

TEST(Lifetime, ASessionMayEndOnAnotherThreadAfterItsOwnHasGone) {
  const InterpreterManager manager(optionsFor(1));
  std::optional<InterpreterSession> session;
  std::thread([&] {
    session = manager.acquire();
    session->exec("x = 3");
  }).join();
  EXPECT_FALSE(manager.tryAcquire());
  session.reset();
  EXPECT_EQ(manager.acquire().eval("x").toValue(), Value(3));
}

}  // namespace
}  // namespace pyplex::testing
