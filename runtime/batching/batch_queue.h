// What stands behind a Batcher: the batches that are still filling.
//
// It has no thread. Each caller's call is a deferred ScheduledCall, which gives it exactly one
// outcome, a deadline and an end at shutdown. A batch is one more ScheduledCall, which joins the
// inputs on the interpreter's thread, and whose callback finishes the callers' calls. A batch is
// sent off by whichever comes last: the call that fills it, the timer at the end of its wait, or
// the callback of an earlier batch that frees an interpreter.
#pragma once

#include <pyplex/batcher.h>

#include <list>
#include <memory>
#include <mutex>
#include <optional>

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
    bool isLate(Clock::time_point now) const { return options.deadline && options.deadline <= now; }

    /// The positional arguments and the keywords, as a tuple of two tuples.
    Value input;
    std::size_t rows;
    CallOptions options;
    std::shared_ptr<ScheduledCall> call;
  };

  struct Batch {
    std::list<Member> members;
    std::size_t rows = 0;
    /// When it leaves even if it is not full, and the timer's entry for that.
    Clock::time_point due = Clock::time_point::max();
    base::Timer::Ticket ticket;
  };
  using Batches = std::list<std::shared_ptr<Batch>>;

  bool mustRunAlone(const Member& member) const;
  /// Throws if the model's call cannot be queued, and then never calls `done`.
  void runAlone(const Member& member, ResultCallback done);
  /// Puts the call into a batch, or throws as runAlone does. Without `done`, the caller waits for
  /// the call that it returns.
  std::shared_ptr<ScheduledCall> enqueue(Member member, ResultCallback done);
  void addToBatch(Member member, bool bounded);
  /// Moves the members whose deadlines have passed into `late`. The caller holds mutex_, and
  /// destroys `late` after unlocking, since freeing an input tensor may run the host's code.
  void removeLateMembers(std::list<Member>& late) noexcept;

  /// Launches the batches that are full or due, as far as there are interpreters for them.
  void dispatch() noexcept;
  void launch(const std::shared_ptr<Batch>& batch);
  void finish(const Batch& batch, Value result, std::exception_ptr error) noexcept;
  /// Applies `select` to the result, and returns whether a batch's result may be split.
  bool acceptResult(Value& result, std::size_t rows, bool isJoined);
  void reportUnbatchable(bool isFinal) const;

  const ReplicatedObj model_;
  const BatcherOptions options_;
  Scheduler& scheduler_;

  /// Guards the rest, and each batch until it leaves. Only the timer's lock is taken under it.
  mutable std::mutex mutex_;
  /// The oldest first. None is empty.
  Batches waiting_;
  std::size_t waitingCalls_ = 0;
  std::size_t runningBatches_ = 0;
  BatchabilityCheck check_;
  bool hasReportedDelay_ = false;
};

}  // namespace pyplex::detail
