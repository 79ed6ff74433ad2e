// Whatever a server does again and again leaves nothing behind.
//
// The soak sees only what shows in megabytes. Here the host's malloc serves everything, Python's
// objects included, so that a leak of a few bytes can be counted.
#include <malloc.h>

#include <iostream>
#include <limits>

#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

const InterpreterManager& countedManager() {
  static const InterpreterManager manager([] {
    InterpreterOptions options = optionsFor(1);
    options.imports = {"torch"};
    options.privateHeap = false;
    options.environment = {{"PYTHONMALLOC", "malloc"}};
    options.logger = [](const LogRecord&) {};
    // A late call is remembered for this long.
    options.gracePeriod = 5ms;
    return options;
  }());
  return manager;
}

std::int64_t bytesInUse() {
  // These two caches of Python's are bounded, but take hundreds of loads to fill.
  countedManager().acquire().exec(R"(
import gc, sys, typing
for clear in typing._cleanups: clear()
gc.collect()
sys._clear_type_cache())");
#if __GLIBC_PREREQ(2, 33)
  const auto usage = mallinfo2();
#else
  const auto usage = mallinfo();
#endif
  return static_cast<std::int64_t>(usage.uordblks + usage.hblkhd);
}

/// Less than malloc's smallest block.
constexpr std::int64_t kNothing = 16;

/// The least of several rounds, since a cache fills or a table doubles in some. A leak is in all.
std::int64_t bytesKeptByEach(int times, const std::function<void()>& action) {
  action();
  // That has imported what it needs, and collections would spend their time on those modules.
  countedManager().acquire().exec("import gc; gc.collect(); gc.freeze()");
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (int round = 0; round < 10 && least >= kNothing; ++round) {
    const std::int64_t before = bytesInUse();
    for (int i = 0; i < times; ++i) action();
    least = std::min(least, (bytesInUse() - before) / times);
  }
  std::cout << "Each kept " << least << " bytes\n";
  return least;
}

ReplicatedObj loadCounted(const std::string& name) {
  return countedManager().loadPackage(modelPath(name)).loadModel();
}

TEST(Bloat, Calls) {
  const ReplicatedObj model = loadCounted("counter.pt");
  const auto everyWay = [&] {
    model({input()});
    model({input()}, {}, CallOptions::withTimeout(1h));
    model.callAsync({input()}).get();
    model.callAsync({input()}, {}, CallOptions::withTimeout(1h)).get();
    model.acquireSession().self()({input()}).toValue();
  };
  EXPECT_LT(bytesKeptByEach(1000, everyWay), kNothing);
}

TEST(Bloat, CallersThatComeAndGo) {
  const ReplicatedObj model = loadCounted("mlp.pt");
  EXPECT_LT(bytesKeptByEach(500, [&] { std::thread([&] { model({input()}); }).join(); }), kNothing);
}

TEST(Bloat, Streams) {
  const ReplicatedObj rows = define(countedManager(), "def f(x): yield from x + 1");
  EXPECT_LT(bytesKeptByEach(500, [&] { rows.stream({input()}).next(); }), kNothing);
}

TEST(Bloat, Failures) {
  const ReplicatedObj f = define(countedManager(), R"(
def f(x, how):
    if how == "raise": x.reshape(5)
    return [x, object()])");
  const auto everyWay = [&] {
    EXPECT_THROW(f({input(), "raise"}), PythonError);
    EXPECT_THROW(f({input(), "return"}), ConversionError);
    EXPECT_THROW(loadCounted("truncated.pt"), PackageError);
  };
  EXPECT_LT(bytesKeptByEach(500, everyWay), kNothing);
}

TEST(Bloat, Timeouts) {
  const ReplicatedObj f = define(countedManager(), "def f(x):\n    while True: pass");
  const auto interrupt = [&] {
    EXPECT_THROW(f({input()}, {}, CallOptions::withTimeout(1ms)), DeadlineExceeded);
  };
  EXPECT_LT(bytesKeptByEach(200, interrupt), kNothing);
}

TEST(Bloat, HostFunctionsAndLogs) {
  const ReplicatedObj f = define(countedManager(), R"(
import logging
def f(x, function):
    logging.warning("a record")
    return function(x))");
  const auto call = [&] {
    const InterpreterSession session = countedManager().acquire();
    f({input(), session.fromFunction([](const Args& args, const Kwargs&) { return args[0]; })});
  };
  EXPECT_LT(bytesKeptByEach(500, call), kNothing);
}

TEST(Bloat, Reloads) {
  // Each load names its modules and graphs anew, and Python keeps some names for good.
  constexpr std::int64_t kNames = 2048;
  for (const char* name : {"counter.pt", "postponed.pt", "mlp.pt", "fx.pt", "hybrid.pt",
                           "scripted.pt", "exported.pt2"}) {
    std::cout << name << ": ";
    EXPECT_LT(bytesKeptByEach(20, [&] { loadCounted(name)({input()}); }), kNames) << name;
  }
}

TEST(Bloat, Movables) {
  const auto move = [&] {
    const InterpreterSession session = countedManager().acquire();
    countedManager().createMovable(session.global("torch.nn", "Linear")({4, 3}))({input()});
  };
  EXPECT_LT(bytesKeptByEach(100, move), kNothing);
}

}  // namespace
}  // namespace pyplex::testing
