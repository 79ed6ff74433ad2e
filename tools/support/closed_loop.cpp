#include "tools/support/closed_loop.h"

#include <atomic>
#include <mutex>
#include <optional>

#include "tools/support/threads.h"

namespace pyplex::tools {
namespace {

Inputs withOwnTensors(Inputs inputs) {
  const auto detach = [](Value& value) {
    if (value.isTensor()) value = value.toTensor().clone();
  };
  for (Value& value : inputs.args) detach(value);
  for (auto& [name, value] : inputs.kwargs) detach(value);
  return inputs;
}

}  // namespace

LoadResult runClosedLoop(const ReplicatedObj& model, const Inputs& inputs, std::size_t callers,
                         std::chrono::duration<double> duration,
                         const std::vector<Interpreter>& pinnedTo) {
  LoadResult result;
  std::mutex resultMutex;
  std::atomic<bool> failed = false;

  runOnThreads(callers, [&](std::size_t caller) {
    std::optional<InterpreterSession> session;
    if (!pinnedTo.empty()) session = pinnedTo.at(caller).acquireSession();
    const Inputs own = withOwnTensors(inputs);
    LatencyHistogram latencies;
    Value output;
    const Clock::time_point start = Clock::now();
    Clock::time_point now = start;
    try {
      do {
        output = model(own.args, own.kwargs);
        const Clock::time_point before = now;
        now = Clock::now();
        latencies.add(now - before);
      } while (now - start < duration && !failed.load(std::memory_order_relaxed));
    } catch (...) {
      failed.store(true, std::memory_order_relaxed);
      throw;
    }

    const std::chrono::duration<double> elapsed = now - start;
    const std::lock_guard lock(resultMutex);
    result.callsPerSecond += static_cast<double>(latencies.count()) / elapsed.count();
    result.latencies.merge(latencies);
    result.lastOutputs.push_back(std::move(output));
  });
  return result;
}

}  // namespace pyplex::tools
