// One free-threaded interpreter serves several sessions at once.

#include <atomic>
#include <cstdlib>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr int kSessions = 4;

/// The parameter is the number of compute threads: above 1, calls leave the caller's thread.
class FreeThreaded : public ::testing::TestWithParam<std::size_t> {
 protected:
  static InterpreterManager start() {
    const char* python = std::getenv("PYPLEX_TEST_FREE_THREADED_PYTHON");
    if (python == nullptr) throw Error("run this with scripts/test --full");
    InterpreterOptions options = optionsFor(1);
    options.python = python;
    options.computeThreads = GetParam();
    options.sessionsPerInterpreter = kSessions;
    return InterpreterManager(options);
  }

  const InterpreterManager manager_ = start();
};

// It returns only once all the sessions are inside it.
constexpr const char* kMeeting = R"(
import sys, time
arrived = []
def f(count):
    arrived.append(None)
    limit = time.monotonic() + 60
    while len(arrived) < count and time.monotonic() < limit:
        pass
    return len(arrived) >= count and not sys._is_gil_enabled()
)";

TEST_P(FreeThreaded, CallsRunAtOnceInOneReplica) {
  const ReplicatedObj meet = define(manager_, kMeeting);
  onThreads(kSessions, [&](int) { EXPECT_EQ(meet({kSessions}), Value(true)); });

  std::vector<std::future<Value>> results(kSessions);
  for (auto& result : results) result = meet.callAsync({2 * kSessions});
  for (auto& result : results) EXPECT_EQ(result.get(), Value(true));
}

TEST_P(FreeThreaded, ServesNoMoreSessionsThanAllowed) {
  std::promise<void> done;
  std::atomic<int> held{0};
  const std::shared_future<void> release = done.get_future().share();
  auto holders = std::async(std::launch::async, onThreads, kSessions, [&](int) {
    const InterpreterSession session = manager_.acquire();
    ++held;
    release.wait();
  });
  EXPECT_TRUE(eventually([&] { return held == kSessions; }));
  EXPECT_FALSE(manager_.tryAcquire());
  done.set_value();
  holders.get();
  EXPECT_TRUE(manager_.tryAcquire());
}

TEST_P(FreeThreaded, ADeadlineStopsOnlyItsOwnCall) {
  const ReplicatedObj wait = define(manager_, R"(
import traceback  # Else reporting the interruption would, and might outlast the grace period.
flags = set()
def f(wanted, raised):
    flags.add(raised)
    while wanted not in flags:
        pass
    return wanted
)");
  wait.preload();
  std::future<Value> patient = wait.callAsync({"go", ""});
  EXPECT_THROW(wait({"never", ""}, {}, CallOptions::withTimeout(200ms)), DeadlineExceeded);
  wait({"go", "go"});
  EXPECT_EQ(patient.get(), Value("go"));
}

TEST_P(FreeThreaded, TorchServesManyShortLivedThreads) {
  // The first calls race to import torch and to load the replica.
  const ReplicatedObj model = define(manager_, R"(
import sys, torch
scale = torch.nn.Parameter(torch.full([64], 2.0))
def f(values):
    assert not sys._is_gil_enabled() and not torch.is_grad_enabled()
    return values * scale
)");
  for (int round = 0; round < 5; ++round) {
    onThreads(2 * kSessions, [&](int thread) {
      for (int call = 0; call < 100; ++call) {
        const std::vector<float> values(64, static_cast<float>(1000 * thread + call));
        const Tensor result =
            model({Tensor::copyOf(values.data(), {64}, DType::Float32)}).toTensor();
        ASSERT_EQ(result.toVector<float>(), std::vector<float>(64, 2 * values[0]));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(ComputeThreads, FreeThreaded, ::testing::Values(1, 2));

}  // namespace
}  // namespace pyplex::testing
