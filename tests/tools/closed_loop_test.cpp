#include "tools/support/closed_loop.h"

#include <gtest/gtest.h>
#include <pyplex/pyplex.h>

#include <atomic>

#include "tools/support/threads.h"

namespace pyplex::tools {
namespace {

using namespace std::chrono_literals;
using Duration = LatencyHistogram::Duration;

TEST(LatencyHistogram, IsExactForShortDurations) {
  LatencyHistogram histogram;
  for (int i = 1; i <= 200; ++i) histogram.add(Duration(i));
  EXPECT_EQ(histogram.percentile(0), 1ns);
  EXPECT_EQ(histogram.percentile(50), 100ns);
  EXPECT_EQ(histogram.percentile(99), 198ns);
  EXPECT_EQ(histogram.percentile(100), 200ns);
}

TEST(LatencyHistogram, KeepsItsPrecisionAtEveryScale) {
  for (Duration latency = 1ns; latency < 10000h; latency += latency / 7 + 1ns) {
    LatencyHistogram histogram;
    histogram.add(latency);
    histogram.add(2 * latency);
    EXPECT_LE(std::chrono::abs(histogram.percentile(50) - latency), latency / 250);
  }
}

TEST(LatencyHistogram, Merges) {
  LatencyHistogram first;
  LatencyHistogram second;
  first.add(10ns);
  second.add(20ns);
  second.add(90ns);
  first.merge(second);
  EXPECT_EQ(first.count(), 3U);
  EXPECT_EQ(first.mean(), 40ns);
  EXPECT_EQ(first.percentile(50), 20ns);
  EXPECT_EQ(first.max(), 90ns);
}

TEST(RunOnThreads, FinishesAllTheWorkBeforeItThrows) {
  std::atomic<int> finished = 0;
  const auto work = [&](std::size_t index) {
    if (index == 0) throw InvalidArgument("first");
    if (index == 1) throw std::logic_error("second");
    ++finished;
  };
  EXPECT_THROW(runOnThreads(5, work), InvalidArgument);
  EXPECT_EQ(finished, 3);
}

ReplicatedObj replicateFunction(const HostFunction& function) {
  static const InterpreterManager manager(2);
  return manager.replicate(
      [function](InterpreterSession& session) { return session.fromFunction(function); });
}

TEST(ClosedLoop, CountsEveryCall) {
  std::atomic<std::uint64_t> calls = 0;
  const ReplicatedObj model = replicateFunction([&](const Args& args, const Kwargs&) {
    ++calls;
    return args.at(0);
  });
  Inputs inputs;
  inputs.args.emplace_back(7);
  const LoadResult result = runClosedLoop(model, inputs, 3, 20ms);
  EXPECT_EQ(result.latencies.count(), calls);
  EXPECT_EQ(result.lastOutputs, std::vector<Value>(3, inputs.args[0]));
}

TEST(ClosedLoop, OneErrorStopsEveryCaller) {
  std::atomic<int> calls = 0;
  const ReplicatedObj model = replicateFunction([&](const Args&, const Kwargs&) {
    if (++calls == 10) throw std::runtime_error("once");
    return Value();
  });
  EXPECT_THROW(runClosedLoop(model, {}, 2, 24h), PythonError);
}

}  // namespace
}  // namespace pyplex::tools
