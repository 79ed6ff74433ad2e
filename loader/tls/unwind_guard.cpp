#include "loader/tls/unwind_guard.h"

#include <unwind.h>

#include <utility>

#include "loader/arch/arch.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {

void runGuarded(UnwindGuard& guard) {
  guard.outer = std::exchange(pyplexThread.guard, &guard);
  pyplexCallGuarded([] { pyplexThread.guard->body(pyplexThread.guard->bodyData); });
  pyplexThread.guard = guard.outer;
}

int pyplexGuardPersonality(int /*version*/, int actions) noexcept {
  if (actions & _UA_CLEANUP_PHASE) {
    const UnwindGuard* guard = std::exchange(pyplexThread.guard, pyplexThread.guard->outer);
    guard->cleanup(guard->cleanupData);
  }
  return _URC_CONTINUE_UNWIND;
}

}  // namespace pyplex::loader::detail
