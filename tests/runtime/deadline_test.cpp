// Deadlines. No case measures time: the work that each one cuts short would never end by itself.

#include <unistd.h>

#include <array>
#include <mutex>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kSpinner = R"(
class Spinner:
    def __call__(self, swallow=0):
        for _ in range(swallow):
            try: self.spin()
            except BaseException: pass
        self.spin()
    def spin(self):
        while True:
            try:
                for _ in range(1000): pass
            except Exception: pass
    def work(self, steps): return sum(i for i in range(steps))
    def tokens(self):
        yield 1
        self.spin()
f = Spinner()
)";

TEST(Deadline, InterruptsPythonUntilItStopsAndServesAgain) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj spinner = define(manager, kSpinner);
  spinner.preload();
  EXPECT_THROW(spinner({}, {}, CallOptions::withTimeout(50ms)), DeadlineExceeded);
  EXPECT_THROW(spinner.callAsync({3}, {}, CallOptions::withTimeout(50ms)).get(), DeadlineExceeded);
  EXPECT_THROW(spinner.warmUp({}, {}, CallOptions::withTimeout(50ms)), DeadlineExceeded);
  EXPECT_EQ(spinner.method("work")({4}), Value(6));
  EXPECT_EQ(manager.stats().deadlinesExceeded, 3U);
}

TEST(Deadline, CoversAWholeStream) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj tokens = define(manager, kSpinner).method("tokens");
  const auto drain = [&] {
    for (const Value& token : tokens.stream({}, {}, CallOptions::withTimeout(100ms))) {
      EXPECT_EQ(token, Value(1));
    }
  };
  EXPECT_THROW(drain(), DeadlineExceeded);
  EXPECT_EQ(manager.acquire().eval("1").toValue(), Value(1));
}

TEST(Deadline, CountsTheTimeInTheQueue) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj mark = define(manager, "import sys\ndef f(): sys.ran = True");
  {
    const InterpreterSession busy = manager.acquire();
    onThreads(1, [&](int) {
      const CallOptions soon = CallOptions::withTimeout(10ms);
      EXPECT_ERROR(DeadlineExceeded, "before it could start", mark({}, {}, soon));
      EXPECT_ERROR(DeadlineExceeded, "before it could start", mark.callAsync({}, {}, soon).get());
    });
    EXPECT_EQ(manager.stats().queued, 0U);
  }
  EXPECT_THROW(mark({}, {}, CallOptions::withTimeout(-1s)), DeadlineExceeded);
  EXPECT_FALSE(manager.acquire().import("sys").hasattr("ran"));
}

TEST(Deadline, AnInterruptionNeverReachesALaterCall) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj work = define(manager, kSpinner).method("work");
  work.preload();
  for (int i = 0; i < 300; ++i) {
    // Some of these end just as they are being interrupted.
    work.callAsync({20000}, {}, CallOptions::withTimeout(i * 10us));
    ASSERT_EQ(work.callAsync({2000}).get(), Value(1999000));
  }
}

TEST(Deadline, ReportsAStuckInterpreterUntilItReturns) {
  std::mutex mutex;
  std::vector<std::string> reports;
  InterpreterOptions options = optionsFor(2);
  options.gracePeriod = 20ms;
  options.logger = [&](const LogRecord& record) {
    const std::lock_guard lock(mutex);
    reports.push_back(record.message);
  };
  const InterpreterManager manager(options);
  // Native code that blocks, and keeps the GIL while it does.
  const ReplicatedObj block = define(manager, R"(
import ctypes
read = ctypes.PyDLL(None).read
def f(descriptor): read(descriptor, ctypes.create_string_buffer(1), 1)
)");
  block.preload();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  for (bool running = false; !running;) {
    try {
      block({ends[0]}, {}, CallOptions::withTimeout(500ms));
    } catch (const DeadlineExceeded& error) {
      running = std::string(error.what()).find("running") != std::string::npos;
    }
  }
  ASSERT_TRUE(eventually([&] { return manager.stats().stuck == 1; }));
  EXPECT_FALSE(manager.acquire().interpreter().isStuck());
  EXPECT_NO_THROW(define(manager, "f = int").warmUp());

  ASSERT_EQ(write(ends[1], "x", 1), 1);
  EXPECT_TRUE(eventually([&] { return manager.stats().stuck + manager.stats().busy == 0; }));
  EXPECT_TRUE(eventually([&] {
    const std::lock_guard lock(mutex);
    return reports.size() == 2;
  }));
  EXPECT_NE((reports[0] + reports[1]).find("is stuck"), std::string::npos);
  for (const int end : ends) close(end);
}

TEST(Deadline, ACallbackThatRetriesDoesNotHoldUpOtherDeadlines) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj spinner = define(manager, kSpinner);
  std::future<Value> endless = spinner.callAsync({}, {}, CallOptions::withTimeout(300ms));
  std::promise<Value> retried;
  spinner.callAsync({}, {}, CallOptions::withTimeout(10ms),
                    [&](const Value&, const std::exception_ptr&) {
                      retried.set_value(spinner.method("work")({4}));
                    });
  EXPECT_THROW(endless.get(), DeadlineExceeded);
  EXPECT_EQ(retried.get_future().get(), Value(6));
}

TEST(Deadline, WaitsForAnImportAndTheSessionWaitsForTheLateCall) {
  const InterpreterManager manager(optionsFor(1));
  std::promise<void> late;
  manager.registerFunction("host", "wait", [&](const Args&, const Kwargs&) {
    late.get_future().wait();
    return Value();
  });
  manager.registerModuleSource("slow", "import host, time\nhost.wait()\ntime.sleep(0.2)\nend = 1");
  const ReplicatedObj lazy = define(manager, "def f(): import slow");
  const InterpreterSession session = lazy.acquireSession();
  EXPECT_ERROR(DeadlineExceeded, "running", lazy({}, {}, CallOptions::withTimeout(1s)));
  late.set_value();
  EXPECT_EQ(session.eval("__import__('sys').modules['slow'].end").toValue(), Value(1));
}

TEST(Deadline, HoldsInsideAHostFunction) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj spinner = define(manager, kSpinner);
  manager.registerFunction("host", "spin", [&](const Args&, const Kwargs&) {
    EXPECT_THROW(spinner({}, {}, CallOptions::withTimeout(30ms)), DeadlineExceeded);
    return "returned";
  });
  EXPECT_EQ(define(manager, "from host import spin as f")(), Value("returned"));
}

TEST(Deadline, DuringARegistrationDoesNotLoseIt) {
  const InterpreterManager manager(optionsFor(1));
  manager.registerFunction("host", "register", [&](const Args&, const Kwargs&) {
    manager.registerFunction("slow", "answer", [](const Args&, const Kwargs&) { return 42; });
    // This operation applies it, inside the call that has the deadline.
    return manager.acquire().eval("0").toValue();
  });
  const ReplicatedObj registers = define(manager, R"(
import host, sys, types
class Slow(types.ModuleType):
    def __setattr__(self, name, value):
        del Slow.__setattr__
        while True: pass
sys.modules["slow"] = Slow("slow")
f = host.register
)");
  registers.preload();
  EXPECT_ERROR(DeadlineExceeded, "running", registers({}, {}, CallOptions::withTimeout(1s)));
  EXPECT_EQ(manager.acquire().global("slow", "answer")().toValue(), Value(42));
}

}  // namespace
}  // namespace pyplex::testing
