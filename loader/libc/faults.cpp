#include "loader/libc/faults.h"

#include <csetjmp>

#include "loader/libc/process_state.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {
namespace {

// A SignalLock guards these.
struct Route {
  int handlers = 0;
  struct sigaction hosts {};
} routes[NSIG];

// Only ever added to, so that a signal handler can walk it without a lock.
std::atomic<ProcessState*> newestProcess{nullptr};

/// A call to a namespace's handler. A handler may leave by siglongjmp, and `innermostCall` then
/// points into a dead part of the stack, which isRunning has to notice.
struct HandlerCall {
  const HandlerCall* volatile self;
  int number;
  volatile bool handedBack;
  sigjmp_buf exitPoint;
};
[[gnu::tls_model("initial-exec")]] thread_local HandlerCall* innermostCall = nullptr;

// A live call lies a little above this frame. Were it dead, the frames between would have
// overwritten it.
[[gnu::no_sanitize_address]] bool isRunning(const HandlerCall* call) noexcept {
  constexpr std::uintptr_t kMaxHandlerStack = 64 << 10;
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  return AddressRange{here, here + kMaxHandlerStack}.contains(call) && call->self == call;
}

ProcessState* ownerOfFault(const ucontext_t& context) noexcept {
  const auto* code = reinterpret_cast<const void*>(kArch.programCounter(context));
  const DestructorGate* threads = pyplexThread.visiting;
  if (const ThreadState* state = pyplexThread.state; !threads && state && state->started) {
    threads = state->started->gate;
  }
  ProcessState* owner = nullptr;
  for (ProcessState* each = newestProcess.load(); each; each = each->older) {
    const LoadedObject* library = each->links.index.findByAddress(code);
    if (library && library->mapped) return each;
    if (&each->gate == threads) owner = each;
  }
  return owner;
}

// Calls a handler with the signals blocked that the kernel would have blocked for it.
void callHandler(const struct sigaction& action, siginfo_t* info, ucontext_t* context) {
  sigset_t mask;
  sigorset(&mask, &context->uc_sigmask, &action.sa_mask);
  if (!(action.sa_flags & SA_NODEFER)) sigaddset(&mask, info->si_signo);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  // A handler with one parameter is called with three, as the kernel calls it.
  action.sa_sigaction(info->si_signo, info, context);
}

// Returns whether a namespace's handler has dealt with the fault.
[[gnu::no_sanitize_address]] bool offerToNamespace(siginfo_t* info, ucontext_t* context) {
  ProcessState* const owner = ownerOfFault(*context);
  if (!owner) return false;
  const struct sigaction action = owner->signals.actionToRun(info->si_signo);
  if (!hasHandler(action)) return false;
  HandlerCall call{&call, info->si_signo, false, {}};
  HandlerCall* const outer = std::exchange(innermostCall, &call);
  if (sigsetjmp(call.exitPoint, 0) == 0) callHandler(action, info, context);
  innermostCall = outer;
  call.self = nullptr;
  return !call.handedBack;
}

void passToHost(siginfo_t* info, ucontext_t* context) {
  const int number = info->si_signo;
  struct sigaction action;
  {
    const SignalLock lock;
    action = routes[number].hosts;
    if (action.sa_flags & SA_RESETHAND) routes[number].hosts = {};
  }
  // The host's handler may pass the fault on to the one that it replaced, which was this one. The
  // kernel gives each signal a context with no link, so a link marks the second visit.
  const bool isSecondVisit = std::exchange(context->uc_link, context) != nullptr;
  if (hasHandler(action) && !isSecondVisit) return callHandler(action, info, context);
  if (action.sa_handler == SIG_IGN && info->si_code <= 0) return;
  // The signal arrives again as this handler returns, so a core shows the fault.
  signal(number, SIG_DFL);
  blockAllSignals();
  raise(number);
}

void onFault(int /*number*/, siginfo_t* info, void* untyped) {
  const int savedErrno = errno;
  auto* context = static_cast<ucontext_t*>(untyped);
  const bool wasSent = info->si_code <= 0;
  if (wasSent || context->uc_link || !offerToNamespace(info, context)) {
    if (const auto hook = beforeHostsHandler.load(); hook && !context->uc_link) {
      // A namespace's handler that has handed the fault back has unblocked some.
      blockAllSignals();
      hook(*info, *context);
    }
    passToHost(info, context);
  }
  errno = savedErrno;
}

}  // namespace

bool isFault(int number) noexcept {
  return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
         number == SIGTRAP;
}

void routeFaultsTo(ProcessState& process) noexcept {
  const SignalLock lock;
  process.older = newestProcess.load();
  newestProcess.store(&process);
}

void countFaultHandlers(int number, int change) noexcept {
  Route& route = routes[number];
  route.handlers += change;
  struct sigaction real;
  sigaction(number, nullptr, &real);
  const bool isOurs = real.sa_sigaction == onFault;
  if (route.handlers == 0 && isOurs) {
    sigaction(number, &route.hosts, nullptr);
  } else if (route.handlers > 0 && change >= 0 && !isOurs) {
    route.hosts = real;
    real.sa_sigaction = onFault;
    real.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&real.sa_mask);
    sigaction(number, &real, nullptr);
  }
}

int readHostsAction(int number, struct sigaction& action) noexcept {
  if (sigaction(number, nullptr, &action) != 0) return -1;
  if (action.sa_sigaction == onFault) action = routes[number].hosts;
  return 0;
}

bool handBackFault(int number) noexcept {
  HandlerCall* const call = innermostCall;
  if (!isRunning(call) || call->number != number) return false;
  call->handedBack = true;
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  if (sigismember(&mask, number) != 1) siglongjmp(call->exitPoint, 1);
  return true;
}

}  // namespace pyplex::loader::detail
