#include "loader/libc/signals.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "loader/libc/faults.h"
#include "loader/libc/overrides.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

constexpr struct sigaction kDefault = {};

// The host's process id, updated when the host forks, as a daemon does. vfork runs no fork
// handlers, so in its child getpid() differs from this.
pid_t hostProcess = 0;

[[gnu::constructor]] void followHostProcess() {
  hostProcess = getpid();
  pthread_atfork(nullptr, nullptr, [] { hostProcess = getpid(); });
}

int setAction(SignalTable& signals, int number, const struct sigaction* action,
              struct sigaction* previous) {
  return signals.exchange(number, action, previous);
}

template <int kFlags>
sighandler_t setHandler(SignalTable& signals, int number, sighandler_t handler) {
  struct sigaction action = {}, previous = {};
  action.sa_handler = handler;
  action.sa_flags = kFlags;
  return signals.exchange(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

constexpr int kSysvFlags = static_cast<int>(SA_RESETHAND | SA_NODEFER);

int ignoreSignal(SignalTable& signals, int number) {
  return setHandler<0>(signals, number, SIG_IGN) == SIG_ERR ? -1 : 0;
}

int setInterrupting(SignalTable& signals, int number, int interrupt) {
  struct sigaction action;
  if (signals.exchange(number, nullptr, &action) != 0) return -1;
  action.sa_flags = interrupt ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
  return signals.exchange(number, &action, nullptr);
}

// Code that sets a handler and signals itself expects the handler to run, not the host to die.
bool handledHere(SignalTable& signals, int number) {
  const SignalRelay* relay = signals.relayOf(number);
  if (relay && relay->isMainThread()) return relay->send(number);
  return !signals.ownsProcess() && (signals.deliver(number) || handBackFault(number));
}

// Whether a process with no handler survives this signal.
bool isHarmless(int number) {
  return number <= 0 || number >= NSIG || number == SIGCHLD || number == SIGCONT ||
         number == SIGURG || number == SIGWINCH;
}

// A fault is let through: code that raises one has crashed, and must not go on.
bool isKeptFromHost(const SignalTable& signals, int number) {
  return !isHarmless(number) && SignalRelay::carries(number) && signals.signalsAreVirtual();
}

int raiseSignal(SignalTable& signals, int number) {
  if (handledHere(signals, number)) return 0;
  return isKeptFromHost(signals, number) ? resultOf(EPERM) : raise(number);
}

int signalProcess(SignalTable& signals, pid_t process, int number) {
  // The id of any of its threads names a process too.
  if (process > 0 && syscall(SYS_tgkill, getpid(), process, 0) == 0) {
    const SignalRelay* relay = signals.relayOf(number);
    if ((relay && relay->send(number)) || handledHere(signals, number)) return 0;
    if (isKeptFromHost(signals, number)) return resultOf(EPERM);
    // On this thread, so that the crash is traced to the code that asked for it.
    if (!isHarmless(number) && signals.signalsAreVirtual()) return raise(number);
  }
  const bool toOwnGroup = process == 0 || (process < -1 && process == -getpgrp());
  if (toOwnGroup && !isHarmless(number) && signals.signalsAreVirtual()) return resultOf(EPERM);
  return kill(process, number);
}

int signalGroup(SignalTable& signals, pid_t group, int number) {
  return group < 0 ? killpg(group, number) : signalProcess(signals, -group, number);
}

// Only a real handler could interrupt another thread, so the handler runs on this one instead.
int signalThread(SignalTable& signals, pthread_t thread, int number) {
  const bool kept = isKeptFromHost(signals, number);
  if ((kept || thread == pthread_self()) && handledHere(signals, number)) return 0;
  if (kept) return EPERM;
  if (thread != pthread_self()) return pthread_kill(thread, number);
  return raise(number) == 0 ? 0 : errno;
}

}  // namespace

bool SignalTable::ownsProcess() const noexcept { return tookOver_ || getpid() != hostProcess; }

const SignalRelay* SignalTable::relayOf(int number) const noexcept {
  return relay_ && SignalRelay::carries(number) && !ownsProcess() ? relay_ : nullptr;
}

int SignalTable::exchange(int number, const struct sigaction* action,
                          struct sigaction* previous) noexcept {
  // After vfork this table is the parent's memory, and the child really needs its handlers reset.
  if (ownsProcess()) return sigaction(number, action, previous);
  if (action && (number == SIGKILL || number == SIGSTOP)) return resultOf(EINVAL);
  std::optional<struct sigaction> wanted;
  if (action) wanted = *action;
  struct sigaction current;
  {
    const SignalLock lock;
    if (readHostsAction(number, current) != 0) return -1;
    // Another namespace's handler is not this one's to see, or to put back later.
    if (SignalRelay::isRelayed(current)) current = {};
    // Code that puts the host's handler for a fault back has given up its own.
    if (wanted && isFault(number) && wanted->sa_handler == current.sa_handler) wanted.reset();
    current = actions_[number].value_or(current);
    if (action) record(number, wanted);
  }
  if (previous) *previous = current;
  return 0;
}

void SignalTable::record(int number, const std::optional<struct sigaction>& action) noexcept {
  const struct sigaction before = std::exchange(actions_[number], action).value_or(kDefault);
  const struct sigaction after = action.value_or(kDefault);
  if (isFault(number)) {
    countFaultHandlers(number, hasHandler(after) - hasHandler(before));
  } else if (relayOf(number)) {
    relay_->set(number, after);
  } else {
    ignored_[number] = after.sa_handler == SIG_IGN;
  }
}

struct sigaction SignalTable::actionToRun(int number) noexcept {
  const SignalLock lock;
  const struct sigaction action = actions_[number].value_or(kDefault);
  if (hasHandler(action) && (action.sa_flags & SA_RESETHAND)) record(number, kDefault);
  return action;
}

bool SignalTable::deliver(int number) {
  if (number <= 0 || number >= NSIG) return false;
  const struct sigaction action = actionToRun(number);
  if (!hasHandler(action)) return action.sa_handler == SIG_IGN;
  if (action.sa_flags & SA_SIGINFO) {
    siginfo_t info = {};
    info.si_signo = number;
    info.si_code = SI_USER;
    info.si_pid = getpid();
    info.si_uid = getuid();
    ucontext_t context = {};
    action.sa_sigaction(number, &info, &context);
  } else {
    action.sa_handler(number);
  }
  return true;
}

void SignalTable::takeOverProcess() noexcept {
  if (std::exchange(tookOver_, true)) return;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction hosts;
    if (actions_[number]) {
      sigaction(number, &*actions_[number], nullptr);
    } else if (SignalRelay::carries(number) && sigaction(number, nullptr, &hosts) == 0 &&
               hosts.sa_handler != SIG_IGN) {
      // The host's handler would act for the host: through a pipe that they share, say.
      signal(number, SIG_DFL);
    }
  }
}

void SignalTable::forget(AddressRange code) noexcept {
  const SignalLock lock;
  for (int number = 1; number < NSIG; ++number) {
    if (actions_[number] && code.contains(actions_[number]->sa_handler))
      record(number, std::nullopt);
  }
}

void addSignalOverrides(OverrideTable& table, SignalTable& signals) {
  table.add({"sigaction", "__sigaction"}, withContext<setAction>(signals));
  table.add({"signal", "bsd_signal", "ssignal"}, withContext<setHandler<SA_RESTART>>(signals));
  table.add({"sysv_signal", "__sysv_signal"}, withContext<setHandler<kSysvFlags>>(signals));
  table.add({"sigignore"}, withContext<ignoreSignal>(signals));
  table.add({"siginterrupt"}, withContext<setInterrupting>(signals));
  table.add({"raise"}, withContext<raiseSignal>(signals));
  table.add({"kill"}, withContext<signalProcess>(signals));
  table.add({"killpg"}, withContext<signalGroup>(signals));
  table.add({"pthread_kill"}, withContext<signalThread>(signals));
}

}  // namespace pyplex::loader::detail
