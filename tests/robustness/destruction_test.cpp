// Whatever ends first, the rest stays safe. tests/runtime/lifetime_test.cpp has the single cases.

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// A host thread that has used an interpreter, and ends when this is destroyed.
class Visitor {
 public:
  explicit Visitor(const std::function<void()>& visit) {
    std::promise<void> visited;
    thread_ = std::thread([&, leave = leave_.get_future()] {
      visit();
      visited.set_value();
      leave.wait();
    });
    visited.get_future().wait();
  }
  ~Visitor() {
    leave_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> leave_;
  std::thread thread_;
};

template <typename T>
std::shared_ptr<void> kept(T handle) {
  return std::make_shared<T>(std::move(handle));
}

std::vector<std::shared_ptr<void>> oneOfEverything() {
  const auto manager = std::make_shared<InterpreterManager>(optionsFor(1));
  const ReplicatedObj model = define(*manager, R"(
import threading
local = threading.local()
def f():
    local.state = [1]
    return "abc"
)");
  const auto visitor = std::make_shared<Visitor>([&] { model(); });
  ResultStream stream = model.stream();
  stream.next();
  std::future<Value> future = model.callAsync();
  future.wait();
  InterpreterSession session = manager->acquire();
  const Obj function = session.fromFunction([](const Args&, const Kwargs&) { return 1; });
  return {manager,
          kept(model),
          visitor,
          kept(std::move(stream)),
          kept(std::move(future)),
          kept(function),
          kept(std::move(session))};
}

// Each comes first and last, and each three come in every order.
TEST(Lifetime, HandlesThreadsAndTheManagerEndInAnyOrder) {
  for (std::size_t first = 0, count = 1; first < count; ++first) {
    for (const bool backwards : {false, true}) {
      std::vector<std::shared_ptr<void>> things = oneOfEverything();
      count = things.size();
      std::rotate(things.begin(), things.begin() + first, things.end());
      if (backwards) std::reverse(things.begin(), things.end());
      for (std::shared_ptr<void>& thing : things) {
        ASSERT_EQ(thing.use_count(), 1);
        if (backwards) {
          onThreads(1, [&](int) { thing.reset(); });
        } else {
          thing.reset();
        }
      }
    }
  }
}

TEST(Lifetime, TensorsPackagesAndTorchsThreadsOutliveTheirManager) {
  const std::string path = ::testing::TempDir() + "outliving" + std::to_string(getpid()) + ".pt";
  std::optional<InterpreterManager> manager(optionsFor(1));
  define(*manager, R"(
import torch, torch.package, warnings
warnings.filterwarnings("ignore", "TypedStorage")  # from torch's own exporter
def f(path):
    model = torch.nn.PReLU(init=0.5)
    with torch.package.PackageExporter(path) as exporter:
        exporter.extern("torch.**")
        exporter.save_pickle("model", "model.pkl", model)
        exporter.save_text("notes", "name.txt", "prelu")
)")({path});
  const Package package = manager->loadPackage(path);
  std::filesystem::remove(path);
  const ReplicatedObj model = package.loadModel();
  const auto input = [] { return Tensor::fromVector<float>({-4, 4}, {2}); };
  Tensor result;
  std::optional<Visitor> visitor(std::in_place, [&] { result = model({input()}).toTensor(); });
  Tensor weight = model.acquireSession().self().attr("weight").toValue().toTensor();
  Tensor array = manager->acquire().eval("__import__('numpy').ones(2, 'f')").toValue().toTensor();
  manager.reset();

  EXPECT_EQ(package.loadText("notes", "name.txt"), "prelu");
  EXPECT_THROW(package.loadModel(), ShutdownError);
  EXPECT_THROW(model({input()}), ShutdownError);
  visitor.reset();
  EXPECT_EQ(result.toVector<float>(), (std::vector<float>{-2, 4}));
  EXPECT_EQ(weight.toVector<float>(), std::vector<float>{0.5});
  EXPECT_EQ(array.toVector<float>(), (std::vector<float>{1, 1}));
  onThreads(1, [&](int) { result = weight = array = {}; });
}

TEST(Lifetime, TheDestructorWaitsForPythonsThreadsAndThenRunsExitHandlers) {
  InterpreterOptions options = optionsFor(1);
  options.shutdownTimeout = 600s;
  std::optional<InterpreterManager> manager(options);
  std::vector<std::string> events;
  manager->registerFunction("host", "note", [&](const Args& args, const Kwargs&) {
    events.push_back(args.at(0).toString());
    return Value();
  });
  manager->acquire().exec(R"(
import atexit, host, threading
atexit.register(host.note, "exit handler")
def outlast():
    threading.main_thread().join()
    host.note("thread")
threading.Thread(target=outlast, daemon=False).start()
)");
  manager.reset();
  EXPECT_EQ(events, (std::vector<std::string>{"thread", "exit handler"}));
}

TEST(Lifetime, APythonThreadThatDoesNotEndOnlyDelaysItsOwnInterpreter) {
  InterpreterOptions options = optionsFor(1);
  options.shutdownTimeout = 10ms;
  std::optional<InterpreterManager> manager(options);
  int ends[2][2];
  for (auto& each : ends) ASSERT_EQ(pipe(each), 0);
  define(*manager, R"(
import atexit, os, threading
def f(go, done):
    atexit.register(os.write, done, b"x")
    threading.Thread(target=os.read, args=[go, 1], daemon=False).start()
)")({ends[0][0], ends[1][1]});
  manager.reset();
  char byte = 0;
  ASSERT_EQ(write(ends[0][1], &byte, 1), 1);
  ASSERT_EQ(read(ends[1][0], &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
  for (auto& each : ends) std::for_each(each, each + 2, close);
}

TEST(Lifetime, HostThreadsComeAndGoWhileInterpretersAreReplaced) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj next = define(manager, "def f(n): return n + 1");
  std::future<void> replacing = std::async(std::launch::async, [&] {
    for (std::size_t turn = 0; turn < 4; ++turn) manager.replace(turn % 2);
  });
  while (replacing.wait_for(0s) != std::future_status::ready) {
    onThreads(3, [&](int n) { EXPECT_EQ(next({n}), Value(n + 1)); });
  }
  replacing.get();
}

/// The last exit handler keeps the GIL for that long, so whoever asks for it meanwhile is too late.
void endAThreadDuringFinalising(int microseconds) {
  std::optional<InterpreterManager> manager(optionsFor(1));
  std::promise<void> finalising;
  manager->registerFunction("host", "finalising", [&](const Args&, const Kwargs&) {
    finalising.set_value();
    return Value();
  });
  std::optional<Visitor> visitor;
  visitor.emplace([&] {
    manager->acquire().exec("pause = " + std::to_string(microseconds) + R"(
import atexit, ctypes, host
atexit.register(ctypes.PyDLL(None).usleep, pause)
atexit.register(host.finalising)
import torch
torch.set_default_device("cpu"))");
  });
  std::future<void> ended = std::async(std::launch::async, [&] {
    finalising.get_future().wait();
    std::this_thread::sleep_for(100ms);
    visitor.reset();
  });
  manager.reset();
  EXPECT_EQ(ended.wait_for(60s), std::future_status::ready);
  if (::testing::Test::HasFailure()) std::_Exit(EXIT_FAILURE);  // That thread cannot be joined.
}

TEST(Lifetime, AHostThreadEndsDuringFinalisingWithAnObjectInTorchsState) {
  endAThreadDuringFinalising(300'000);
  endAThreadDuringFinalising(2'000'000);
}

TEST(Lifetime, CallbacksThatBlockDoNotHoldUpTheManager) {
  InterpreterOptions options = optionsFor(1);
  options.shutdownTimeout = 50ms;
  std::optional<InterpreterManager> manager(options);
  const ReplicatedObj model = define(*manager, "f = int");
  std::promise<void> release;
  const auto outcomes = std::make_shared<std::atomic<int>>(0);
  const ResultCallback block = [outcomes, released = release.get_future().share()](
                                   const Value&, const std::exception_ptr&) {
    ++*outcomes;
    released.wait();
  };
  {
    const InterpreterSession busy = manager->acquire();
    for (int call = 0; call < 2; ++call)
      model.callAsync({}, {}, CallOptions::withTimeout(1ms), block);
    ASSERT_TRUE(eventually([&] { return *outcomes == 1 && manager->stats().queued == 0; }));
  }
  manager.reset();
  release.set_value();
  EXPECT_TRUE(eventually([&] { return *outcomes == 2; }));
}

TEST(Load, NoCallWaitsForABusyInterpreterWhileAnotherIsFree) {
  const InterpreterManager manager(optionsFor(3));
  const ReplicatedObj where =
      define(manager, "import os\ndef f(): return int(os.environ['PYPLEX_INTERPRETER'])");
  const std::vector<Interpreter> all = manager.allInstances();
  for (int free = 0; free < 3; ++free) {
    // These are never given up meanwhile, so a call that waited for one would hang.
    std::vector<InterpreterSession> busy;
    onThreads(1, [&](int) {
      for (const int other : {1, 2}) busy.push_back(all[(free + other) % 3].acquireSession());
    });
    const auto waits = manager.stats().waits;
    for (int call = 0; call < 10; ++call) EXPECT_EQ(where(), Value(free));
    EXPECT_EQ(manager.stats().waits, waits);
    onThreads(4, [&](int) { EXPECT_EQ(where.callAsync().get(), Value(free)); });
    ASSERT_TRUE(eventually([&] { return manager.stats().busy == 2; }));
  }
}

TEST(Load, AFailedImportOrLoadLeavesTheOthersServing) {
  std::atomic<bool> broken{false};
  InterpreterOptions options = optionsFor(2);
  options.environmentFor = [&](std::size_t) {
    return broken ? EnvironmentVariables{{"PYTHONHASHSEED", "invalid"}} : EnvironmentVariables{};
  };
  const InterpreterManager manager(options);
  const ReplicatedObj one = define(manager, "def f(): return 1");
  std::atomic<bool> done{false};
  std::thread caller([&] {
    while (!done) EXPECT_EQ(one(), Value(1));
  });
  const ReplicatedObj picky = define(manager, R"(
import ctypes, os
if os.environ["PYPLEX_INTERPRETER"] == "0": ctypes.CDLL("libabsent.so")
def f(): return 2
)");
  EXPECT_ERROR(PythonError, "libabsent.so", picky.preload());
  EXPECT_EQ(manager.allInstances()[1].acquireSession().fromMovable(picky).repr().find("<func"), 0);
  broken = true;
  EXPECT_ERROR(StartError, "PYTHONHASHSEED", manager.grow(2));
  EXPECT_ERROR(StartError, "PYTHONHASHSEED", manager.replace(0));
  broken = false;
  manager.grow(1);
  done = true;
  caller.join();
  EXPECT_EQ(manager.size(), 3);
}

}  // namespace
}  // namespace pyplex::testing
