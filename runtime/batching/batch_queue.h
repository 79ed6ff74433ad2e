// What stands behind a Batcher.
//
// It has no thread. Each caller's call is a deferred ScheduledCall, which gives it exactly one
// outcome, a deadline and an end at shutdown. A batch is one more ScheduledCall, which joins the
// inputs on the interpreter's thread, and whose callback finishes the callers' calls:
//
//   filling -> queued, once it is full or due -> running -> finished, or split and queued again
//
// Calls may join a batch until it runs. So it has no deadline of its own, and is given up once none
// of its calls wants it any more.
#pragma once

#include <pyplex/batcher.h>

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/batching/rows.h"
#include "runtime/scheduler/scheduled_call.h"

namespace pyplex::detail {

/// Any thread may call it. Each batch's timer and callback keep it alive.
class BatchQueue : public std::enable_shared_from_this<BatchQueue> {
 public:
  BatchQueue(ReplicatedObj model, BatcherOptions options);

  Value call(const Args& args, const Kwargs& kwargs, const CallOptions& options);
  void callAsync(Args args, Kwargs kwargs, const CallOptions& options, ResultCallback done);

 private:
  struct Member {
    Member(Args args, Kwargs kwargs, const CallOptions& callOptions);

    /// The positional arguments and the keywords, as a tuple of two tuples.
    Value input;
    std::size_t rows;
    CallOptions options;
    Clock::duration timeout = Clock::duration::max();
    std::shared_ptr<ScheduledCall> call;
  };
  using Members = std::vector<Member>;

  struct Batch {
    enum class Stage : std::uint8_t { Filling, Queued, Running };

    Stage stage = Stage::Filling;
    /// No further call joins part of a batch that has failed.
    bool isRerun = false;
    /// What the scheduler was told as it was launched.
    Deadline finishBy;
    Members members;
    std::size_t rows = 0;
    /// While it fills, when it leaves even if it is not full. While it runs, when it seems to hang.
    base::Timer::Ticket ticket{Clock::time_point::max(), 0};
    Clock::time_point started;
    std::weak_ptr<ScheduledCall> call;
  };
  using BatchPtr = std::shared_ptr<Batch>;

  // batch_queue.cpp: forming batches.
  bool mustRunAlone(const Member& member) const;
  /// Throws if the model's call cannot be queued, and then never calls `done`.
  void runAlone(const Member& member, ResultCallback done);
  bool mustSplit(const Member& member) const;
  /// As runAlone, for a call that has too many rows.
  void runInParts(const Member& member, ResultCallback done);
  /// Puts the call into a batch, or throws as runAlone does. Without `done`, the caller waits for
  /// the call that it returns.
  std::shared_ptr<ScheduledCall> enqueue(Member member, ResultCallback done);
  /// Returns the batch if that is now full.
  BatchPtr addToBatch(Member member, bool bounded);
  /// Takes the calls that have expired out of their batches, and gives up batches that have no
  /// other.
  void dropExpired();
  /// Needs the mutex. The caller destroys `dropped` after unlocking, since freeing an input tensor
  /// may run the host's code.
  void removeExpired(Batch& batch, Members& dropped);

  // batch_runs.cpp: running them.
  /// Does nothing if it has been queued already.
  void launch(const BatchPtr& batch) noexcept;
  CallRequest requestFor(const BatchPtr& batch);
  /// Closes the batch, and returns the inputs of its calls.
  std::vector<Value> begin(const BatchPtr& batch);
  void watchForHang(const BatchPtr& batch);
  void finish(const BatchPtr& batch, Value result, std::exception_ptr error) noexcept;
  void adjustMaxRows(const Batch& batch, const Members& members);
  /// For calls whose batch gave no result that can be split. `error` is null if it gave one.
  void recover(Members members, bool hasRun, Deadline finishBy, const std::exception_ptr& error);
  void requeue(std::span<const Member> members, bool isRerun);
  /// Applies `select` to the result, and returns whether a batch's result may be split.
  bool acceptResult(Value& result, std::size_t rows, bool isJoined);
  void reportUnbatchable(bool isFinal) const;

  static Args argsOf(const Value& input);
  static Kwargs kwargsOf(const Value& input);
  static Deadline earliestDeadline(const Members& members) noexcept;

  const ReplicatedObj model_;
  const BatcherOptions options_;
  Scheduler& scheduler_;

  /// Guards the rest, and each batch. Only the timer's lock and a call's are taken under it.
  mutable std::mutex mutex_;
  /// Those that have not finished, the oldest first.
  std::list<BatchPtr> batches_;
  /// The calls in batches that have not started.
  std::size_t waitingCalls_ = 0;
  /// BatcherOptions::maxRows, or fewer while batches of that size take too long.
  std::size_t maxRows_;
  BatchabilityCheck check_;
  bool hasReportedDelay_ = false;
};

}  // namespace pyplex::detail
