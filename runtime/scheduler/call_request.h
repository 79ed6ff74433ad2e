// What a ScheduledCall is asked to do.
#pragma once

#include <pyplex/options.h>
#include <pyplex/value.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/task_queue.h"
#include "interpreter/bridge_abi.h"
#include "runtime/scheduler/wait_queue.h"

namespace pyplex::detail {

class ThreadLease;

/// Says that a call, or all of a stream, has been given up. Python code may keep it after the call.
struct InterruptFlag : PyplexInterruptTarget, std::enable_shared_from_this<InterruptFlag> {
  InterruptFlag() noexcept : PyplexInterruptTarget{} {
    using Owner = std::shared_ptr<InterruptFlag>;
    retain = [](PyplexInterruptTarget* self) noexcept -> void* {
      return new (std::nothrow) Owner(static_cast<InterruptFlag*>(self)->shared_from_this());
    };
    release = [](void* owner) noexcept { delete static_cast<Owner*>(owner); };
  }
  void set() noexcept { std::atomic_ref(interrupted).store(true); }
};

/// The target is null if nothing can interrupt the call.
using Work = std::function<Value(ThreadLease& lease, PyplexInterruptTarget* target)>;

struct CallRequest {
  /// With a deadline or a callback it may outlive its caller, so it must then own all it uses.
  Work work;
  Deadline deadline{};
  /// Null for whichever is free first.
  Seat* seat = nullptr;
  /// Where to run, if not on the seat's own thread.
  std::shared_ptr<base::TaskThreads> thread{};
  /// Fail with ShutdownError, and wait no longer, once the seat's interpreter is stuck.
  bool skipsStuck = false;
  /// Kept until the call has its outcome, though the work may run on after that.
  std::shared_ptr<const void> keepAlive{};
  /// A deadline that counts from when the work starts.
  std::optional<Clock::duration> runLimit{};
  std::optional<Cancellation> cancellation{};
  /// Null gives the call a flag of its own.
  std::shared_ptr<InterruptFlag> interrupt{};
  /// Runs when it has ended early. It must not block.
  std::function<void()> onExpired{};

  // See Claim.
  std::shared_ptr<Lane> lane{};
  std::string kind{};
  int priority = 0;
  Deadline finishBy{};
  bool opensStream = false;

  /// False keeps it out of the counters, for work that stands for other calls, as a batch does.
  bool isCounted = true;
  std::shared_ptr<CallTimes> times{};

  /// Makes it a call in a model's lane.
  void setOptions(std::shared_ptr<Lane> modelLane, const CallOptions& options) {
    lane = std::move(modelLane);
    deadline = finishBy = options.deadline;
    priority = options.priority;
    cancellation = options.cancellation;
    times = options.times;
  }
};

}  // namespace pyplex::detail
