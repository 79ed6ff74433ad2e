// The handler of fatal signals.
//
// It runs in a process whose heap, locks and stack may all be broken, so it allocates nothing and
// takes no lock. The report is made in steps, and any step may fault or block. A fault raises
// another signal, and so does a timer if the step blocks. The handler then jumps out of the step.

#include <fcntl.h>
#include <pthread.h>
#include <pyplex/diagnostics.h>
#include <pyplex/errors.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <mutex>
#include <optional>

#include "loader/crash_hook.h"
#include "loader/thread_hook.h"
#include "runtime/diagnostics/native_stack.h"
#include "runtime/diagnostics/python_stacks.h"
#include "runtime/diagnostics/report_line.h"
#include "runtime/engine/signal_stack.h"
#include "runtime/engine/stack_source.h"

namespace pyplex {
namespace detail {
namespace {

using std::chrono::milliseconds;

struct FatalSignal {
  int number;
  const char* description;
  struct sigaction previous {};
  std::atomic<bool> previousHasRun{false};
};

FatalSignal fatalSignals[] = {
    {SIGSEGV, "SIGSEGV (segmentation fault)"},
    {SIGBUS, "SIGBUS (bus error)"},
    {SIGILL, "SIGILL (illegal instruction)"},
    {SIGFPE, "SIGFPE (arithmetic error)"},
    {SIGABRT, "SIGABRT (aborted)"},
    {SIGTRAP, "SIGTRAP (trap)"},
    {SIGSYS, "SIGSYS (bad system call)"},
};

std::atomic<int> output{STDERR_FILENO};
std::atomic<milliseconds> timeout{};
std::optional<NativeStackPrinter> nativeStack;

/// The one thread that reports. Unless its crash is contained, it then ends the process.
std::atomic<pid_t> reportingThread{0};
/// Where the handler jumps to abandon a step. Only the reporting thread uses these two variables.
sigjmp_buf stepExit;
volatile std::sig_atomic_t inStep = 0;

pid_t threadId() noexcept { return static_cast<pid_t>(syscall(SYS_gettid)); }

timespec toTimespec(milliseconds time) noexcept {
  return {time.count() / 1000, time.count() % 1000 * 1000000};
}

/// Sends this thread a signal after `limit`. It makes the system calls itself, because glibc's
/// timer_create may allocate.
class Watchdog {
 public:
  Watchdog(int signal, milliseconds limit) noexcept {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = signal;
    event._sigev_un._tid = threadId();
    const itimerspec once{{}, toTimespec(limit)};
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer_) == 0) {
      syscall(SYS_timer_settime, timer_, 0, &once, nullptr);
    }
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { syscall(SYS_timer_delete, timer_); }

 private:
  int timer_ = -1;
};

/// Returns false if the step faulted or ran out of time. It is then left by a jump, so it must own
/// nothing that has a destructor.
template <typename Step>
bool runGuarded(int signal, milliseconds limit, const Step& step) noexcept {
  sigset_t fatal;
  sigemptyset(&fatal);
  for (const FatalSignal& each : fatalSignals) sigaddset(&fatal, each.number);
  const Watchdog watchdog(signal, limit);
  // The jump restores the mask, in which every signal is blocked.
  if (sigsetjmp(stepExit, 1) != 0) return false;
  pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
  step();
  pthread_sigmask(SIG_BLOCK, &fatal, nullptr);
  return true;
}

void printHeading(int fd, const FatalSignal& signal, const siginfo_t& info) noexcept {
  char name[17] = {};
  prctl(PR_GET_NAME, name);
  using Origin = FixedText<48>;
  const bool wasSent = info.si_code <= 0;
  const Origin origin = !wasSent
                            ? Origin(" at ", Hex{reinterpret_cast<std::uintptr_t>(info.si_addr)})
                        : info.si_pid != getpid() ? Origin(", sent by process ", info.si_pid, ",")
                                                  : Origin();
  reportLine(fd, "\npyplex: fatal signal ", signal.description, origin.data(), " in thread ",
             threadId(), " \"", name, "\" of process ", getpid());
}

void report(const FatalSignal& signal, const siginfo_t& info, const void* context) noexcept {
  const int fd = output;
  const milliseconds limit = timeout;
  const auto section = [&](const auto& step) {
    if (runGuarded(signal.number, limit, step)) return;
    runGuarded(signal.number, std::min(limit, milliseconds(100)),
               [&] { reportLine(fd, "  (the rest is damaged, or took too long)"); });
  };
  inStep = 1;
  section([&] {
    printHeading(fd, signal, info);
    printPythonStacks(fd);
  });
  StackSource::endVisit();
  section([&] { nativeStack->print(fd, context); });
  nativeStack->cleanUp();
  inStep = 0;
}

/// Runs the host's handler at most once for each signal, so that one which crashes cannot loop.
void runPreviousHandler(FatalSignal& signal, siginfo_t* info, void* context) noexcept {
  const struct sigaction& previous = signal.previous;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN ||
      signal.previousHasRun.exchange(true)) {
    return;
  }
  // Block what the kernel would have blocked for that handler, and also SIGPIPE, which writing the
  // report may have left pending.
  sigset_t mask;
  sigorset(&mask, &static_cast<ucontext_t*>(context)->uc_sigmask, &previous.sa_mask);
  sigaddset(&mask, signal.number);
  sigaddset(&mask, SIGPIPE);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(signal.number, info, context);
  } else {
    previous.sa_handler(signal.number);
  }
}

/// The signal arrives again as the handler returns, so a core shows the crash and not the handler.
void dieOnReturn(int number, siginfo_t* info, ucontext_t& context) noexcept {
  std::signal(number, SIG_DFL);
  sigfillset(&context.uc_sigmask);
  sigdelset(&context.uc_sigmask, number);
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), threadId(), number, info) != 0) raise(number);
}

FatalSignal& fatalSignal(int number) noexcept {
  return *std::find_if(std::begin(fatalSignals), std::end(fatalSignals),
                       [&](const auto& each) { return each.number == number; });
}

/// Waits while another thread reports. False if that one is stuck, or this one has reported
/// already.
bool takeTurnToReport() noexcept {
  constexpr milliseconds kStep{10};
  const pid_t self = threadId();
  for (milliseconds left = 3 * timeout.load(); left.count() > 0; left -= kStep) {
    pid_t reporting = 0;
    if (reportingThread.compare_exchange_strong(reporting, self)) return true;
    if (reporting == self) break;
    const timespec step = toTimespec(kStep);
    nanosleep(&step, nullptr);
  }
  return false;
}

void reportContained(const siginfo_t& info, const void* context) noexcept {
  if (!takeTurnToReport()) return;
  report(fatalSignal(info.si_signo), info, context);
  reportingThread = 0;
}

void onFatalSignal(int number, siginfo_t* info, void* context) {
  FatalSignal& signal = fatalSignal(number);
  const pid_t self = threadId();
  if (reportingThread == self && inStep != 0) siglongjmp(stepExit, 1);
  // Another process sent a signal that the host ignores, so this is no crash.
  if (signal.previous.sa_handler == SIG_IGN && info->si_code <= 0 && info->si_pid != getpid()) {
    return;
  }

  if (takeTurnToReport()) report(signal, *info, context);
  runPreviousHandler(signal, info, context);
  dieOnReturn(number, info, *static_cast<ucontext_t*>(context));
}

void installHandlers() {
  nativeStack.emplace();
  pthread_atfork(nullptr, nullptr, [] { reportingThread = 0; });
  loader::detail::setNewThreadHook(ensureSignalStack);
  loader::detail::setCrashReporter(reportContained);
  struct sigaction action {};
  action.sa_sigaction = onFatalSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigfillset(&action.sa_mask);
  for (FatalSignal& signal : fatalSignals) sigaction(signal.number, &action, &signal.previous);
}

}  // namespace
}  // namespace detail

void installCrashReporter(const CrashReporterOptions& options) {
  // A daemon may be started without a standard error, and must not fail for that.
  if (options.fd != STDERR_FILENO && fcntl(options.fd, F_GETFD) < 0) {
    throw InvalidArgument("crash reports cannot go to descriptor " + std::to_string(options.fd) +
                          ": it is not open");
  }
  if (options.timeout.count() <= 0) throw InvalidArgument("a crash report needs a timeout above 0");
  detail::output = options.fd;
  detail::timeout = std::min<std::chrono::milliseconds>(options.timeout, std::chrono::hours(24));
  static std::once_flag once;
  std::call_once(once, detail::installHandlers);
  detail::ensureSignalStack();
}

}  // namespace pyplex
