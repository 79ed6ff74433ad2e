// A thread's signal mask and signal stack. These are partly the host's, because loaded code runs on
// the host's threads, and on threads that have inherited their masks.
#include "loader/libc/overrides.h"
#include "loader/libc/signals.h"

namespace pyplex::loader::detail {
namespace {

static_assert(NSIG <= 65);
[[gnu::tls_model("initial-exec")]] thread_local std::uint64_t blockedHere = 0;

std::uint64_t bitOf(int number) { return std::uint64_t{1} << (number - 1); }

// A host that takes its signals with sigwait or signalfd blocks them everywhere, and would die of
// one that a thread had unblocked. So loaded code can undo only its own blocking.
int changeMask(SignalTable& signals, int how, const sigset_t* named, sigset_t* previous) {
  const bool valid = how == SIG_BLOCK || how == SIG_UNBLOCK || how == SIG_SETMASK;
  if (!named || !valid || !signals.signalsAreVirtual())
    return pthread_sigmask(how, named, previous);
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  for (int number = 1; number < NSIG; ++number) {
    const bool isNamed = sigismember(named, number) == 1;
    const bool isBlocked = sigismember(&mask, number) == 1;
    const bool wanted = isNamed ? how != SIG_UNBLOCK : isBlocked && how != SIG_SETMASK;
    if (wanted && !isBlocked) {
      if (sigaddset(&mask, number) == 0) blockedHere |= bitOf(number);
    } else if (!wanted && ((blockedHere & bitOf(number)) || !SignalRelay::carries(number))) {
      sigdelset(&mask, number);
      blockedHere &= ~bitOf(number);
    }
  }
  return pthread_sigmask(SIG_SETMASK, &mask, previous);
}

int changeMaskWithErrno(SignalTable& signals, int how, const sigset_t* named, sigset_t* previous) {
  return resultOf(changeMask(signals, how, named, previous));
}

// The host's handlers would run on such a stack too, perhaps after its memory has been freed.
int setSignalStack(SignalTable& signals, const stack_t* stack, stack_t* previous) {
  return sigaltstack(signals.signalsAreVirtual() ? nullptr : stack, previous);
}

}  // namespace

sigset_t signalsBlockedByNamespaces() noexcept {
  sigset_t mask;
  sigemptyset(&mask);
  for (int number = 1; number < NSIG; ++number) {
    if (blockedHere & bitOf(number)) sigaddset(&mask, number);
  }
  return mask;
}

void addSignalMaskOverrides(OverrideTable& table, SignalTable& signals) {
  table.add({"pthread_sigmask"}, withContext<changeMask>(signals));
  table.add({"sigprocmask"}, withContext<changeMaskWithErrno>(signals));
  table.add({"sigaltstack"}, withContext<setSignalStack>(signals));
}

}  // namespace pyplex::loader::detail
