// Going on after native code has crashed, and not going on where that would be unsafe.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <mutex>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kModel = R"(
import ctypes, threading, time
library = ctypes.CDLL(')" PYPLEX_TEST_CRASHES R"(')
class Model:
    def __call__(self, name):
        if name == 'fatalError': ctypes.pythonapi.Py_FatalError(b'on purpose')
        if name == 'withGil': ctypes.PyDLL(library._name).badWrite()
        return getattr(library, name)() if name else 42
    def later(self):
        threading.Timer(0.05, library.badWrite).start()
    def count(self):
        yield from range(100)
    def many(self, names):
        return [self(name) for name in names]
    def fill(self):
        self.ballast = b'x' * (64 << 20)
f = Model()
)";

InterpreterOptions containing(std::size_t interpreters, std::size_t replacements) {
  InterpreterOptions options = optionsFor(interpreters);
  options.crashes = {.contain = true, .maxReplacements = replacements};
  options.logger = [](const LogRecord&) {};
  return options;
}

struct Kind {
  const char* function;
  const char* cause;
};

class EachCrash : public ::testing::TestWithParam<Kind> {};

TEST_P(EachCrash, FailsOneCall) {
  static const InterpreterManager manager(containing(1, 100));
  const std::uint64_t before = manager.stats().crashes;
  const ReplicatedObj model = define(manager, kModel);
  EXPECT_ERROR(InterpreterCrashed, GetParam().cause, model({GetParam().function}));
  EXPECT_EQ(model({""}), Value(42));
  EXPECT_EQ(manager.stats().crashes, before + 1);
}

constexpr const char* kFault = "a segmentation fault in " PYPLEX_TEST_CRASHES;

constexpr std::array kKinds{Kind{"badRead", kFault},
                            Kind{"badWrite", kFault},
                            Kind{"badCall", kFault},
                            Kind{"badArgumentToGlibc", "a segmentation fault"},
                            Kind{"withGil", kFault},
                            Kind{"trap", PYPLEX_TEST_CRASHES},
                            Kind{"callAbort", "an abort"},
                            Kind{"failAssertion", "an abort"},
                            Kind{"fatalError", "an abort"},
                            Kind{"callExit", "exit(3)"},
                            Kind{"callExitAtOnce", "exit(4)"},
                            Kind{"killProcess", kFault},
                            Kind{"overflowStack", "a stack overflow"},
                            Kind{"onOwnThread", kFault},
                            Kind{"onOpenMpWorker", kFault},
                            Kind{"inGeneratedCode", "generated code"}};

INSTANTIATE_TEST_SUITE_P(Kinds, EachCrash, ::testing::ValuesIn(kKinds),
                         [](const auto& kind) { return kind.param.function; });

TEST(Crash, WithoutAReplacementTheOthersServeUntilNoneIsLeft) {
  std::atomic<int> lost{0};
  InterpreterOptions options = containing(2, 1);
  options.crashes.onCrash = [&](std::size_t, const std::string& cause, bool willBeReplaced) {
    EXPECT_NE(cause.find("crashed with an abort"), std::string::npos);
    lost += willBeReplaced ? 0 : 1;
  };
  const InterpreterManager manager(options);
  const ReplicatedObj model = define(manager, kModel);
  for (int crashes = 0; crashes < 3; ++crashes) {
    EXPECT_EQ(model({""}), Value(42));
    EXPECT_THROW(model.callAsync({"callAbort"}).get(), InterpreterCrashed);
  }
  EXPECT_THROW(model({""}), ShutdownError);
  EXPECT_TRUE(eventually([&] { return lost == 2; }));
  EXPECT_TRUE(manager.shutdown(Clock::now() + 60s));
}

TEST(Crash, ASessionAndAStreamOnThatInterpreterSayWhatHappened) {
  const InterpreterManager manager(containing(1, 1));
  const ReplicatedObj model = define(manager, kModel);
  ResultStream items = model.method("count").stream({});
  EXPECT_EQ(items.next(), Value(0));
  {
    const InterpreterSession session = model.acquireSession();
    session.self().attr("later")();
    EXPECT_TRUE(eventually([&] { return manager.stats().crashes == 1; }));
    EXPECT_THROW(session.eval("1"), InterpreterCrashed);
  }
  EXPECT_THROW(items.next(), InterpreterCrashed);
  EXPECT_EQ(model({""}), Value(42));
}

TEST(Crash, InAnImportItFailsTheStart) {
  InterpreterOptions options = containing(1, 1);
  const std::string folder = ::testing::TempDir();
  const std::string name = "crashes_" + std::to_string(getpid());
  std::ofstream(folder + name + ".py") << kModel << "f('badWrite')\n";
  options.pythonPath = {folder};
  options.imports = {name};
  options.environment = {{"PYTHONDONTWRITEBYTECODE", "1"}};
  EXPECT_ERROR(StartError, kFault, InterpreterManager{options});
  std::remove((folder + name + ".py").c_str());
}

TEST(Crash, ABatchRunsAgainOnceWithEachCallAlone) {
  const InterpreterManager manager(containing(1, 10));
  const Batcher batcher(define(manager, kModel).method("many"), {.maxRows = 4, .maxWait = 1h});
  const auto call = [&](const char* name) { return batcher.callAsync({Value::list({name})}); };
  call("").get();
  std::array calls{call(""), call("badWrite"), call(""), call("")};
  EXPECT_THROW(calls[1].get(), InterpreterCrashed);
  for (const int good : {0, 2, 3}) EXPECT_EQ(calls[good].get(), Value::list({42}));
  EXPECT_EQ(manager.stats().crashes, 2U);
}

std::size_t residentMib() {
  std::size_t size = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<std::size_t>(getpagesize()) >> 20U;
}

TEST(Crash, TheMemoryComesBack) {
  const InterpreterManager manager(containing(1, 4));
  const ReplicatedObj model = define(manager, kModel);
  const std::size_t before = residentMib();
  for (int i = 0; i < 4; ++i) {
    model.method("fill")();
    EXPECT_THROW(model({"badWrite"}), InterpreterCrashed);
  }
  EXPECT_TRUE(eventually([&] { return residentMib() < before + 48; }));
}

TEST(Full, TwoHundredCrashesUnderLoad) {
  constexpr std::size_t kCrashes = 200;
  const InterpreterManager manager(containing(2, kCrashes));
  const ReplicatedObj model = define(manager, kModel);
  const ReplicatedObj square = define(manager, "f = lambda x: x * x");
  square.preload();
  const std::size_t before = residentMib();
  std::atomic<bool> isOver{false};
  std::atomic<int> answers{0};
  onThreads(5, [&](int thread) {
    for (int x = thread; thread != 0 && !isOver; x = (x + 5) % 40000, ++answers) {
      ASSERT_EQ(square({x}, {}, CallOptions::withTimeout(10min)), Value(x * x));
      std::this_thread::sleep_for(1ms);
    }
    for (std::size_t i = 0; thread == 0 && i < kCrashes; ++i) {
      const Kind& kind = kKinds[i % kKinds.size()];
      EXPECT_ERROR(InterpreterCrashed, kind.cause, model({kind.function}));
    }
    isOver = true;
  });
  EXPECT_GT(answers, 0);
  EXPECT_EQ(manager.stats().crashes, kCrashes);
  std::printf("%zu crashes kept %zu MiB\n", kCrashes, residentMib() - before);
  // A stack that has overflowed stays whole, and that is most of it.
  EXPECT_LT(residentMib(), before + 2 * kCrashes);
}

TEST(Crash, AResultOutlivesItsInterpreter) {
  const InterpreterManager manager(containing(1, 0));
  const Tensor kept = define(manager, "import torch\nf = lambda: torch.arange(3.0)")().toTensor();
  EXPECT_THROW(define(manager, kModel)({"badWrite"}), InterpreterCrashed);
  EXPECT_TRUE(manager.shutdown(Clock::now() + 60s));
  EXPECT_EQ(kept.toVector<float>(), (std::vector<float>{0, 1, 2}));
}

TEST(Crash, InAChildProcessItEndsThatChild) {
  const InterpreterManager manager(containing(1, 0));
  const ReplicatedObj forks = define(manager, std::string(kModel) + R"(
import os, resource
def f(name, model=f):
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        model(name)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
)");
  EXPECT_EQ(forks({"badWrite"}), Value(-SIGSEGV));
  EXPECT_EQ(forks({"callExit"}), Value(3));
  EXPECT_EQ(manager.stats().crashes, 0U);
}

constexpr int kHostsHandlerRan = 77;

/// Runs `code` where crashes are contained, in a host whose own handler ends the process.
void runUnderHostsHandler(const std::string& code) {
  for (const int number : {SIGSEGV, SIGABRT}) {
    std::signal(number, [](int) { _exit(kHostsHandlerRan); });
  }
  const InterpreterManager manager(containing(1, 1));
  manager.registerFunction("host", "crash", [](const Args&, const Kwargs&) {
    int* volatile nowhere = nullptr;
    return Value(*nowhere);  // NOLINT(clang-analyzer-core.NullDereference)
  });
  manager.registerFunction("host", "call_back", [&](const Args&, const Kwargs&) {
    manager.acquire().exec("f('badWrite')");
    return Value();
  });
  manager.acquire().exec(kModel + code);
}

class UnsafeCrashDeathTest : public ::testing::TestWithParam<const char*> {};

TEST_P(UnsafeCrashDeathTest, GoesToTheHostsHandler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(runUnderHostsHandler(GetParam()), ::testing::ExitedWithCode(kHostsHandlerRan), "");
}

INSTANTIATE_TEST_SUITE_P(Kinds, UnsafeCrashDeathTest,
                         ::testing::Values("f('withStreamLocked')", "f('inCriticalSection')",
                                           "f('deepInGlibc')", "f('doubleFreeInGlibc')",
                                           "import host; host.crash()",
                                           "import host; host.call_back()"));

}  // namespace
}  // namespace pyplex::testing
