// A destroyed interpreter gives its memory back, once nothing can use it.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kLeak = R"(
import ctypes
def leak(x): ctypes.pythonapi.Py_IncRef(ctypes.py_object(x)))";

std::int64_t countLines(const char* file, const std::string& part) {
  std::int64_t count = 0;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) count += line.find(part) != line.npos ? 1 : 0;
  return count;
}

std::int64_t countEntries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

std::int64_t privateKiB() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssAnon:") {
  }
  std::int64_t size = 0;
  status >> size;
  return size;
}

/// Another thread may still be unmapping a destroyed interpreter, so this waits for the fall to
/// end.
std::int64_t settledKiB() {
  for (std::int64_t last = privateKiB();;) {
    std::this_thread::sleep_for(500ms);
    const std::int64_t now = privateKiB();
    if (now >= std::exchange(last, now)) return now;
  }
}

class Release : public ::testing::Test {
 protected:
  bool allReleased() const { return countLines("/proc/self/maps", "/libpython") == before_; }

  /// Starts, uses and destroys interpreters, and checks that the process does not grow.
  void cycle(int cycles, std::size_t computeThreads) {
    InterpreterOptions options = optionsFor(1);
    options.computeThreads = computeThreads;
    std::int64_t whileAlive = 0;
    // The OpenMP runtime is shared, and may keep the threads of its first team.
    const std::int64_t threads =
        countEntries("/proc/self/task") + static_cast<int>(computeThreads) - 1;
    const auto once = [&] {
      {
        const InterpreterManager manager(options);
        const ReplicatedObj f = define(manager, R"(
import numpy, torch
torch.set_num_threads(torch.get_num_threads())  # It starts a pool that never ends.
def f(x):
    with torch.enable_grad():
        weight = torch.ones(300, 300, requires_grad=True)
        (weight @ weight).sum().backward()
    return x + weight.grad[0, 0] + (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0])");
        EXPECT_EQ(f({Tensor::fromVector<float>({1})}).toTensor().data<float>()[0], 901);
        whileAlive = privateKiB();
      }
      EXPECT_TRUE(eventually([&] { return allReleased() && privateKiB() < whileAlive / 2; }));
      EXPECT_TRUE(eventually([&] { return countEntries("/proc/self/task") <= threads; }));
    };
    once();
    const std::int64_t memory = settledKiB();
    const std::int64_t mappings = countLines("/proc/self/maps", "");
    const std::int64_t descriptors = countEntries("/proc/self/fd");
    for (int i = 1; i < cycles && !HasFailure(); ++i) once();

    const std::int64_t keptEach = (settledKiB() - memory) / (cycles - 1);
    const std::int64_t size = whileAlive - privateKiB();
    std::cout << "An interpreter took " << size << " KiB, and a cycle kept " << keptEach << '\n';
    // glibc's own arenas settle over the first few cycles.
    EXPECT_LT(keptEach, size / (cycles < 10 ? 20 : 500));
    EXPECT_LT(countLines("/proc/self/maps", ""), mappings + 50);
    EXPECT_EQ(countEntries("/proc/self/fd"), descriptors);
  }

 private:
  const std::int64_t before_ = countLines("/proc/self/maps", "/libpython");
};

using FullRelease = Release;

TEST_F(Release, CyclesWithTorchKeepAlmostNothing) { cycle(2, 2); }

TEST_F(FullRelease, FiftyCyclesWithTorchKeepAlmostNothing) { cycle(50, 1); }

TEST_F(Release, WaitsForTheLastTensor) {
  std::optional<Tensor> tensor;
  Obj object;
  {
    const InterpreterManager manager(optionsFor(1));
    const InterpreterSession session = manager.acquire();
    object = session.global("numpy", "arange")({100'000.0});
    tensor = object.toValue().toTensor();
  }
  EXPECT_FALSE(allReleased());
  EXPECT_EQ(tensor->data<double>()[99'999], 99'999);
  std::thread([&] { tensor.reset(); }).join();
  EXPECT_TRUE(eventually([&] { return allReleased(); }));
  EXPECT_ERROR(Error, "", object.toValue());
}

TEST_F(Release, WaitsForALibrarysThread) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  // The thread is a plain one of C's, which ends when it has read a byte.
  const std::string code = R"(
import ctypes
libc = ctypes.CDLL(None)
libc.fdopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fdopen(descriptor, b"r"))
assert libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.fgetc, stream) == 0)";
  InterpreterManager(optionsFor(1))
      .acquire()
      .exec("descriptor = " + std::to_string(ends[0]) + code);
  EXPECT_FALSE(allReleased());
  close(ends[1]);
  EXPECT_TRUE(eventually([&] { return allReleased(); }));
}

TEST_F(Release, SaysWhatStaysAndWhy) {
  std::mutex mutex;
  std::vector<std::string> messages;
  InterpreterOptions options = optionsFor(1);
  options.logger = [&](const LogRecord& record) {
    const std::lock_guard lock(mutex);
    messages.push_back(record.message);
  };
  const InterpreterManager manager(options);
  const auto reasons = [&] {
    std::string text;
    for (const KeptMemory& kept : manager.stats().keptMemory) text += kept.reason;
    return text;
  };
  const auto replaceUntil = [&](const std::string& reason) {
    manager.replace(0);
    EXPECT_TRUE(eventually([&] { return reasons().find(reason) != std::string::npos; }))
        << reasons();
  };
  std::optional tensor = manager.acquire().global("numpy", "ones")({9}).toValue().toTensor();
  replaceUntil("the host still holds a tensor");
  tensor.reset();
  EXPECT_TRUE(eventually([&] { return reasons().empty(); }));

  manager.acquire().exec("import ctypes; ctypes.CDLL(None).openlog(None, 0, 0)");
  replaceUntil("(openlog)");
  EXPECT_GT(manager.stats().keptMemory.at(0).heapBytes, 1U << 20U);
  EXPECT_TRUE(eventually([&] {
    const std::lock_guard lock(mutex);
    return messages.size() == 1 && messages[0].ends_with(reasons());
  }));
}

TEST_F(Release, UntouchedMemoryIsNotResidentAndABurstGoesBack) {
  constexpr std::int64_t kMargin = 32 << 10;
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  session.exec("import numpy, torch");
  const std::int64_t before = privateKiB();
  session.exec(R"(
caches = [make(size) for size in (1 << 15, 1 << 17, 1 << 19, 1 << 24) for _ in range(100)
          for make in (torch.empty, lambda size: numpy.zeros(min(size, 1 << 18)))]
for cache in caches: cache[0] = 1)");
  EXPECT_LT(privateKiB() - before, kMargin);
  session.exec("for _ in range(3): [torch.ones(1 << 19) for _ in range(100)]");
  EXPECT_TRUE(eventually([&] { return privateKiB() - before < kMargin; }));
}

TEST_F(Release, EndsDaemonThreadsAsTheyWake) {
  const std::int64_t threads = countEntries("/proc/self/task");
  InterpreterManager(optionsFor(1)).acquire().exec(R"(
import threading, time
def repeat(pause):
    while True:
        time.sleep(pause)
for pause in 0, 0.01, 0.5:
    threading.Thread(target=repeat, args=[pause], daemon=True).start())");
  EXPECT_TRUE(eventually([&] { return allReleased(); }));
  EXPECT_TRUE(eventually([&] { return countEntries("/proc/self/task") <= threads; }));
}

TEST_F(Release, EndsDaemonThreadsThatCallTheHost) {
  const auto data = std::make_shared<float>();
  {
    const InterpreterManager manager(optionsFor(1));
    std::atomic<int> calls{0};
    manager.registerFunction("host", "next", [&](const Args& args, const Kwargs&) {
      ++calls;
      std::this_thread::sleep_for(5ms);
      return Value::list({args[0], Tensor::wrap(data.get(), {1}, DType::Float32, data)});
    });
    manager.acquire().exec(R"(
import host, threading, torch
def fetch():
    while True: host.next(torch.ones(1))
for _ in range(4): threading.Thread(target=fetch, daemon=True).start())");
    ASSERT_TRUE(eventually([&] { return calls > 8; }));
    const std::int64_t mappings = countLines("/proc/self/maps", "/libpython");
    manager.replace(0);
    EXPECT_TRUE(
        eventually([&] { return countLines("/proc/self/maps", "/libpython") == mappings; }));
    EXPECT_TRUE(eventually([&] { return data.use_count() == 1; }));
  }
  EXPECT_TRUE(eventually([&] { return allReleased(); }));
}

TEST_F(Release, GivesBackWhatPythonHasLeaked) {
  auto data = std::make_shared<float>();
  {
    const InterpreterManager manager(optionsFor(1));
    const InterpreterSession session = manager.acquire();
    session.exec(kLeak);
    const Obj leak = session.eval("leak");
    leak({Tensor::wrap(data.get(), {1}, DType::Float32, data)});
    leak({session.global("torch", "ones")({1}).toValue()});  // its own result, passed back in
    leak({session.fromFunction([data](const Args&, const Kwargs&) { return Value(); })});
  }
  EXPECT_EQ(data.use_count(), 1);
  EXPECT_TRUE(allReleased());
}

TEST_F(Release, RunsNoneOfTheHostsCodeOnceTheManagerHasGone) {
  const auto captured = std::make_shared<int>();
  std::optional<Tensor> tensor;
  {
    const InterpreterManager manager(optionsFor(1));
    const InterpreterSession session = manager.acquire();
    session.exec(kLeak);
    session.eval("leak")(
        {session.fromFunction([captured](const Args&, const Kwargs&) { return Value(); })});
    tensor = session.global("numpy", "ones")({1}).toValue().toTensor();
  }
  tensor.reset();
  EXPECT_TRUE(eventually([&] { return allReleased(); }));
  EXPECT_EQ(captured.use_count(), 2);
}

TEST_F(Release, ReplacedInterpretersGoWhileOthersServe) {
  InterpreterManager manager(optionsFor(2));
  const std::int64_t mappings = countLines("/proc/self/maps", "/libpython");
  const ReplicatedObj f = define(manager, "def f(n): return len([str(i) for i in range(n)])");
  std::atomic<bool> done{false};
  onThreads(4, [&](int thread) {
    for (int i = 0; thread == 0 && i < 10; ++i) manager.replace(i % 2);
    if (thread == 0) done = true;
    for (; !done; std::this_thread::sleep_for(1ms)) ASSERT_EQ(f({100}).toInt(), 100);
  });
  EXPECT_TRUE(eventually([&] { return countLines("/proc/self/maps", "/libpython") == mappings; }));
}

TEST_F(Release, OnlyWhatTorchMadeAtTheStartIsSparedCollection) {
  InterpreterOptions options = optionsFor(1);
  options.imports = {"torch"};
  const InterpreterManager manager(options);
  manager.acquire().exec(R"(
import gc, torch, weakref
assert gc.isenabled() and gc.get_freeze_count() > 10 * len(gc.get_objects())
model = torch.nn.Linear(1, 1)
model.itself = [model]
seen = weakref.ref(model)
del model
gc.collect()
assert seen() is None)");
}

TEST_F(Release, WithoutAPrivateHeapEverythingStays) {
  InterpreterOptions options = optionsFor(1);
  options.privateHeap = false;
  EXPECT_EQ(InterpreterManager(options).acquire().eval("6 * 7").toValue().toInt(), 42);
  EXPECT_FALSE(allReleased());
}

}  // namespace
}  // namespace pyplex::testing
