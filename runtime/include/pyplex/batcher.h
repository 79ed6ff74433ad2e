// Dynamic batching: calls that arrive close together run as one.
#pragma once

#include <pyplex/options.h>
#include <pyplex/replicated_obj.h>
#include <pyplex/value.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>

namespace pyplex::detail {
class BatchQueue;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

/// The functions may run on any thread, and on several at once. They should be quick.
struct BatcherOptions {
  /// A batch leaves when it has this many rows. A call with as many runs alone.
  std::size_t maxRows = 8;
  /// Or it leaves when a call has waited this long, or for a quarter of the time to its deadline.
  /// Until an interpreter is free for it, it goes on growing.
  Clock::duration maxWait = std::chrono::milliseconds(2);

  /// Replaces each of the model's results, before it is checked and split. Use it to leave out a
  /// part that has no rows, such as a loss. If it throws, that counts as the model's failure.
  std::function<Value(const Value& result)> select{};
  /// Runs as each batch starts, with its number of rows.
  std::function<void(std::size_t rows)> onBatch{};
  /// Runs when results cannot be split: once if that delays batching, and once, with `isFinal`, if
  /// it ends it. Without it, a warning goes to the manager's logger.
  std::function<void(bool isFinal)> onUnbatchable{};
  /// Runs a call that has more than maxRows rows as several, and joins their results. If those
  /// cannot be joined, the call runs once more, whole. It needs a maxRows of 2 or more.
  bool splitLargeCalls = false;
};

/// Joins calls of one model along their rows, and gives each caller its own rows of the result.
/// Use it only for a model that treats each row by itself.
///
/// The rows are the first dimension of each tensor and the items of each list, inside tuples and
/// dicts too. Calls are joined only if all else is equal: types, other dimensions, keys and
/// scalars. A call runs alone if it has no one number of rows, or if its tensors are on a GPU.
///
/// Nothing is split until two results with different numbers of rows have both had a row for each
/// row of their input. If a batch's result then does not, batching ends for good. When a batch
/// fails or seems to hang, each half of it runs again. So one bad call fails no other, and the
/// model may see a call several times.
///
/// Any thread may use it, and copies share one queue. It keeps the model and the options alive, and
/// so does each call, so it may be dropped at any time. When the manager shuts down, the calls that
/// are waiting fail with ShutdownError.
class Batcher {
 public:
  /// Throws InvalidArgument if `model` refers to nothing, maxRows is 0 or maxWait is negative.
  explicit Batcher(ReplicatedObj model, BatcherOptions options = {});

  /// Waits for the call's result. On a thread that holds a session, the call runs alone, in that
  /// session. A batch is one asynchronous call to the manager, so this too can throw QueueFull.
  Value operator()(const Args& args, const Kwargs& kwargs = {},
                   const CallOptions& options = {}) const;

  /// As ReplicatedObj::callAsync. It also throws QueueFull if InterpreterOptions::maxQueuedCalls
  /// calls are already waiting for their batches to start.
  std::future<Value> callAsync(Args args, Kwargs kwargs = {},
                               const CallOptions& options = {}) const;
  void callAsync(Args args, Kwargs kwargs, const CallOptions& options, ResultCallback done) const;

 private:
  detail::BatchQueue& queue() const;
  std::shared_ptr<detail::BatchQueue> queue_;
};

}  // namespace pyplex
#pragma GCC visibility pop
