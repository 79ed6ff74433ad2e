// The calls that make up one warm-up: one for each replica.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/scheduler/scheduled_call.h"

namespace pyplex::detail {

/// Runs the same work in several interpreters. It passes over one that has been replaced, and one
/// that is or becomes stuck, which loads the replica if it recovers. For one thread.
class WarmUpCalls {
 public:
  /// `deadline` and `timeout` are those of WarmUpOptions. A `lane` limits how many run at once.
  WarmUpCalls(Work work, Deadline deadline, std::optional<Clock::duration> timeout = {},
              std::shared_ptr<Lane> lane = nullptr);

  /// Runs the work in all of these at once, seat after seat, and throws the first error. Returns
  /// one of the results, or None if it passed over all.
  ///
  /// With a timeout, it also passes over an interpreter that spends a whole grace period in one
  /// other call. The work stays in that interpreter's queue, and runs when its turn comes.
  Value runOn(const Workers& workers);
  /// Waits for the first of the calls that runOn() left in a queue. None if none of them can run.
  Value awaitQueued();

 private:
  struct Progress;
  struct Call {
    std::shared_ptr<Worker> worker;
    const Seat* seat;
    std::shared_ptr<ScheduledCall> scheduled;
    /// Guarded by Progress::mutex. Null if the call's time counts from when it was queued.
    std::shared_ptr<bool> hasBegun{};
  };

  Value runOnSeat(const Workers& workers, std::size_t number);
  Call start(const std::shared_ptr<Worker>& worker, Seat& seat) const;
  /// Returns false if the interpreter is held up by one long call.
  bool awaitTurn(const Call& call) const;
  bool isPastDeadline() const { return deadline_ && Clock::now() >= *deadline_; }

  const Work work_;
  const Deadline deadline_;
  const std::optional<Clock::duration> timeout_;
  const std::shared_ptr<Lane> lane_;
  const std::shared_ptr<Progress> progress_;
  std::vector<Call> queued_;
};

}  // namespace pyplex::detail
