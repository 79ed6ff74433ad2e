// torch and the process's threads: how many there are, and what they carry between interpreters.

#include <dirent.h>
#include <dlfcn.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <limits>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

int threadCount() {
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  int entries = 0;
  while (readdir(tasks.get()) != nullptr) ++entries;
  return entries - 2;
}

bool flushesDenormals() {
  volatile float tiny = std::numeric_limits<float>::min();
  tiny = tiny / 2;
  return tiny == 0;
}

TEST(Threads, SixteenCallersGetRightResults) {
  const ReplicatedObj affine = define(torchManager(), "def f(x): return (x @ x.t()).sum() + 1");
  onThreads(16, [&](int thread) {
    const auto element = static_cast<float>(thread);
    const Tensor input = Tensor::fromVector(std::vector<float>(12, element), {3, 4});
    for (int i = 0; i < 50; ++i) {
      ASSERT_EQ(*affine({input}).toTensor().data<float>(), 36 * element * element + 1);
    }
  });
}

TEST(Threads, TorchsOwnErrorsArriveAsPythonErrors) {
  const ReplicatedObj product = define(torchManager(), "def f(x): return x @ x");
  const auto multiply = [&] { product({Tensor::zeros({2, 3})}); };
  // Newer versions of torch put the operator's name between these.
  EXPECT_ERROR(PythonError, "RuntimeError: ", multiply());
  EXPECT_ERROR(PythonError, "mat1 and mat2", multiply());
}

TEST(Threads, SixtyFourCallersDoNotMultiplyTheComputeThreads) {
  const int before = threadCount();
  InterpreterOptions options = optionsFor(2);
  options.computeThreads = 4;
  options.imports = {"torch"};
  std::optional<InterpreterManager> manager(options);
  const ReplicatedObj parallel = define(*manager, R"(
import torch
def f(): return torch.get_num_threads(), torch.ones(1 << 18).exp() + torch.ones(64, 64).mm(torch.ones(64, 64)).sum()
)");
  constexpr int kCallers = 64;
  std::atomic<int> called{0};
  std::promise<int> peak;
  const std::shared_future<int> counted = peak.get_future().share();
  onThreads(kCallers, [&](int) {
    EXPECT_EQ(parallel()[0], Value(4));
    if (++called == kCallers) peak.set_value(threadCount());
    counted.wait();
  });
  // For each interpreter: its own thread, an OpenMP team, and a BLAS pool.
  EXPECT_LE(counted.get() - before - kCallers, 2 + 2 * (1 + 4 + 4));

  const Tensor survivor = parallel()[1].toTensor();
  const std::vector<float> values = survivor.toVector<float>();
  manager.reset();
  EXPECT_EQ(survivor.toVector<float>(), values);
}

TEST(Threads, TheFloatingPointModeStaysInItsInterpreter) {
  const std::vector<Interpreter> interpreters = torchManager().allInstances();
  const InterpreterSession flushing = interpreters[0].acquireSession();
  const InterpreterSession exact = interpreters[1].acquireSession();
  const std::string isFlushed = "(__import__('torch').tensor(1.2e-38) / 4).item() == 0";
  flushing.global("torch", "set_flush_denormal")({true});
  EXPECT_FALSE(flushesDenormals());
  EXPECT_EQ(exact.eval(isFlushed).toValue(), Value(false));
  EXPECT_EQ(flushing.eval(isFlushed).toValue(), Value(true));
  flushing.global("torch", "set_flush_denormal")({false});

  std::fesetround(FE_UPWARD);
  EXPECT_EQ(exact.eval("float('1') + float('1e-20') == 1").toValue(), Value(true));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST(Threads, TheOpenMpCountStaysInItsInterpreter) {
  const std::vector<Interpreter> interpreters = torchManager().allInstances();
  const auto countIn = [&](std::size_t index) {
    return interpreters[index].acquireSession().global("torch", "get_num_threads")().toValue();
  };
  void* openMp = dlopen("libomp.so", RTLD_NOW | RTLD_NOLOAD);
  if (openMp == nullptr) openMp = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD);
  ASSERT_NE(openMp, nullptr);
  const auto hostCount = reinterpret_cast<int (*)()>(dlsym(openMp, "omp_get_max_threads"));
  reinterpret_cast<void (*)(int)>(dlsym(openMp, "omp_set_num_threads"))(7);

  interpreters[0].acquireSession().global("torch", "set_num_threads")({3});
  EXPECT_EQ(hostCount(), 7);
  EXPECT_EQ(countIn(1), Value(1));
  EXPECT_EQ(countIn(0), Value(3));
  interpreters[0].acquireSession().global("torch", "set_num_threads")({1});
  EXPECT_EQ(countIn(0), Value(1));
  EXPECT_EQ(hostCount(), 7);
}

TEST(Threads, PinningHoldsOnceTorchHasRun) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  InterpreterOptions options = optionsFor(2);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) options.cpuSets.push_back({cpu});
  }
  options.computeThreads = 2;
  options.imports = {"torch"};
  const InterpreterManager manager(options);
  const ReplicatedObj cpus = define(manager, R"(
import os, torch
def f():
    before = set(os.listdir("/proc/self/task"))
    torch.ones(1 << 20).exp()
    team = set(os.listdir("/proc/self/task")) - before
    return sorted(os.sched_getaffinity(0).union(*(os.sched_getaffinity(int(t)) for t in team)))
)");
  for (const Interpreter& interpreter : manager.allInstances()) {
    const InterpreterSession session = interpreter.acquireSession();
    const int cpu = options.cpuSets[interpreter.index() % options.cpuSets.size()][0];
    EXPECT_EQ(cpus(), Value::list({cpu}));
  }
}

TEST(Threads, APinnedCallerStaysPinned) {
  const ReplicatedObj compute = define(torchManager(), "def f(x): return x.exp()");
  onThreads(1, [&](int) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    compute({Tensor::zeros({1 << 18})});
    cpu_set_t after;
    ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
    EXPECT_TRUE(CPU_EQUAL(&one, &after));
  });
}

}  // namespace
}  // namespace pyplex::testing
