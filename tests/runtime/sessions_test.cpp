// Several sessions in one interpreter of an ordinary Python.

#include <atomic>
#include <set>

#include "tests/runtime/blocker.h"

namespace pyplex::testing {
namespace {

/// The parameter is the number of compute threads: above 1, calls leave the caller's thread.
class Sessions : public ::testing::TestWithParam<std::size_t> {
 protected:
  static InterpreterManager start(std::size_t interpreters, std::size_t sessions,
                                  InterpreterOptions options = {}) {
    options.interpreters = interpreters;
    options.sessionsPerInterpreter = sessions;
    options.computeThreads = GetParam();
    return InterpreterManager(options);
  }
};

// It returns only once that many calls are inside their interpreter.
constexpr const char* kMeets = R"(
import os, sys, threading, time
def f(count):
    arrived = vars(sys).setdefault("arrived", [])
    arrived.append(None)
    limit = time.monotonic() + 60
    while len(arrived) < count and time.monotonic() < limit:
        time.sleep(0.001)
    return id(f) if len(arrived) >= count else None
)";

// It fails if two threads are ever in one replica.
constexpr const char* kNotThreadSafe = R"(
import time
class Model:
    value = None
    def __call__(self, value):
        self.value = value
        time.sleep(0.0002)
        return self.value
    def count(self, last):
        for value in range(last):
            yield self(value), id(self)
f = Model()
)";

TEST_P(Sessions, RunAtOnceEachInItsOwnReplica) {
  const InterpreterManager manager = start(1, 3);
  const ReplicatedObj meet = define(manager, kMeets);
  std::vector<Value> replicas(3);
  onThreads(3, [&](int i) { replicas[i] = meet({3}); });
  EXPECT_EQ((std::set{replicas[0].toInt(), replicas[1].toInt(), replicas[2].toInt()}).size(), 3U);

  std::vector<std::future<Value>> results(3);
  for (auto& result : results) result = meet.callAsync({6});
  for (auto& result : results) EXPECT_FALSE(result.get().isNone());
}

TEST_P(Sessions, NoReplicaIsEverInTwoCallsOrSteps) {
  const InterpreterManager manager = start(2, 2);
  const ReplicatedObj model = define(manager, kNotThreadSafe);
  onThreads(9, [&](int thread) {
    if (thread % 3 == 0) {
      int expected = 0;
      for (const Value& item : model.method("count").stream({100})) {
        EXPECT_EQ(item[0], Value(expected++));
      }
      EXPECT_EQ(expected, 100);
    }
    const CallOptions options = thread % 3 == 1 ? CallOptions::withTimeout(60s) : CallOptions();
    for (int value = 1000 * thread; value < 1000 * thread + 100; ++value) {
      EXPECT_EQ(model({value}, {}, options), Value(value));
    }
  });
}

TEST_P(Sessions, StreamsSpreadOverTheReplicas) {
  const InterpreterManager manager = start(1, 3);
  const ReplicatedObj count = define(manager, kNotThreadSafe).method("count");
  std::vector<ResultStream> streams;
  std::set<std::int64_t> replicas;
  for (int i = 0; i < 3; ++i) {
    replicas.insert(streams.emplace_back(count.stream({2})).next().value()[1].toInt());
  }
  EXPECT_EQ(replicas.size(), 3U);
}

TEST_P(Sessions, IdleInterpretersGoFirstAndNoMoreAreServedThanAllowed) {
  const InterpreterManager manager = start(2, 2);
  std::promise<void> done;
  const std::shared_future<void> release = done.get_future().share();
  std::vector<std::future<void>> holders;
  std::vector<std::size_t> taken;
  for (int i = 0; i < 4; ++i) {
    const auto index = std::make_shared<std::promise<std::size_t>>();
    holders.push_back(std::async(std::launch::async, [&manager, index, release] {
      const InterpreterSession session = manager.acquire();
      index->set_value(session.interpreter().index());
      release.wait();
    }));
    taken.push_back(index->get_future().get());
  }
  EXPECT_EQ(taken, (std::vector<std::size_t>{0, 1, 0, 1}));
  EXPECT_FALSE(manager.tryAcquire());
  done.set_value();
}

TEST_P(Sessions, OneSessionStaysOnOneThread) {
  const InterpreterManager manager = start(1, 3);
  onThreads(3, [&](int) {
    const InterpreterSession session = manager.acquire();
    const Obj thread = session.global("threading", "get_ident");
    const Value first = thread().toValue();
    for (int i = 0; i < 200; ++i) ASSERT_EQ(thread().toValue(), first);
  });
}

TEST_P(Sessions, AThreadThatPythonStartedGetsNoOnesReplica) {
  const InterpreterManager manager = start(1, 2);
  const ReplicatedObj model = define(manager, kNotThreadSafe);
  manager.registerFunction("host", "call", [&](const Args&, const Kwargs&) {
    EXPECT_ERROR(SessionError, "callAsync", model({1}));
    return model.callAsync({2}).get();
  });
  const ReplicatedObj threaded = define(manager, R"(
import concurrent.futures, host
def f():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool.submit(host.call).result()
)");
  EXPECT_EQ(threaded(), Value(2));
}

TEST_P(Sessions, WarmUpReachesEveryReplicaOfLaterInterpretersToo) {
  std::atomic<int> calls{0};
  const InterpreterManager manager = start(1, 3);
  manager.registerFunction("host", "note", [&](const Args&, const Kwargs&) { return ++calls; });
  const ReplicatedObj once = define(manager, R"(
import host
seen = []
def f():
    assert not seen
    seen.append(host.note())
)");
  once.warmUp({});
  EXPECT_EQ(calls, 3);
  manager.grow(1);
  EXPECT_EQ(calls, 6);
}

TEST_P(Sessions, ADeadlineOrCancellingStopsOnlyItsOwnCall) {
  InterpreterOptions options;
  options.gracePeriod = 60s;
  const InterpreterManager manager = start(1, 2, options);
  const ReplicatedObj wait = define(manager, R"(
import sys
def f(wanted, raised):
    flags = vars(sys).setdefault("flags_raised", set())
    flags.add(raised)
    while wanted not in flags:
        pass
    return wanted
)");
  wait.preload();
  std::future<Value> patient = wait.callAsync({"go", ""});
  EXPECT_THROW(wait({"never", ""}, {}, CallOptions::withTimeout(100ms)), DeadlineExceeded);
  const Cancellation cancellation;
  std::future<Value> cancelled = wait.callAsync({"never", ""}, {}, {.cancellation = cancellation});
  std::this_thread::sleep_for(50ms);
  cancellation.cancel();
  EXPECT_THROW(cancelled.get(), Cancelled);
  wait({"go", "go"});
  EXPECT_EQ(patient.get(), Value("go"));
}

TEST_P(Sessions, ACrashFailsItsInterpretersCallsAndTheReplacementHasAllSessions) {
  InterpreterOptions options = impatientOptions(1);
  options.crashes = {.contain = true, .maxReplacements = 1};
  const InterpreterManager manager = start(1, 2, options);
  const ReplicatedObj meet = define(manager, kMeets);
  std::future<Value> beside = meet.callAsync({2});
  EXPECT_THROW(define(manager, "import ctypes\ndef f(): ctypes.c_int.from_address(8).value")(),
               InterpreterCrashed);
  EXPECT_THROW(beside.get(), InterpreterCrashed);
  onThreads(2, [&](int) { EXPECT_FALSE(meet({2}).isNone()); });
}

TEST_P(Sessions, AStuckOneIsReplacedAndItsMemoryIsReported) {
  InterpreterOptions options = impatientOptions(1);
  options.replacement = {.limit = 1, .after = 0ms};
  const InterpreterManager manager = start(1, 2, options);
  Blocker blocker(manager);
  const ReplicatedObj stuck = define(manager, "from blocker import block as f");
  stuck.preload();
  const Cancellation cancellation;
  [[maybe_unused]] const std::future<Value> call =
      stuck.callAsync({}, {}, {.cancellation = cancellation});
  blocker.awaitEntry();
  cancellation.cancel();
  ASSERT_TRUE(eventually([&] { return !manager.stats().keptMemory.empty(); }));
  EXPECT_EQ(manager.stats().keptMemory.at(0).reason, "a call in it is stuck");
  const ReplicatedObj meet = define(manager, kMeets);
  onThreads(2, [&](int) { EXPECT_FALSE(meet({2}).isNone()); });
}

INSTANTIATE_TEST_SUITE_P(ComputeThreads, Sessions, ::testing::Values(1, 2));

}  // namespace
}  // namespace pyplex::testing
