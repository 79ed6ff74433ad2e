#include "runtime/scheduler/cancellation.h"

#include <pyplex/cancellation.h>

#include "runtime/scheduler/scheduled_call.h"

namespace pyplex {

Cancellation::Cancellation() : state_(std::make_shared<detail::CancellationState>()) {}

void Cancellation::cancel() const noexcept {
  // A callback may drop this object.
  const std::shared_ptr<detail::CancellationState> state = state_;
  state->isCancelled.store(true);
  while (const auto call = state->calls.take()) {
    call->expire(detail::ScheduledCall::Reason::Cancelled);
  }
}

bool Cancellation::isCancelled() const noexcept { return state_->isCancelled.load(); }

}  // namespace pyplex
