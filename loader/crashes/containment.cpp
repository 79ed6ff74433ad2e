// Going on after a namespace has crashed.
//
// A thread cannot be killed, and one that has faulted cannot be unwound. But it can stay in its
// signal handler for good. That harms nothing outside its namespace, unless it holds a lock that
// others need. So:
//
// 1. The handler finds whose code crashed (origin.cpp). If that is the host's or a shared
// library's,
//    or glibc was in the middle of something, the host's handler gets the signal.
// 2. It wakes the supervisor, a thread that takes the permission to run away from the namespace's
//    code. Each other thread in that code then faults too, and comes this same way.
// 3. The supervisor passes through the locks that the process shares (shared_locks.cpp). If it is
//    not through in a few seconds, the waiting handler gives the signal to the host's after all.
// 4. Otherwise the handler never returns, and the supervisor tells the namespace's owner.

#include <semaphore.h>
#include <unistd.h>

#include <thread>

#include "loader/crash_hook.h"
#include "loader/crashes/origin.h"
#include "loader/crashes/shared_locks.h"
#include "loader/libc/faults.h"
#include "loader/namespace.h"

namespace pyplex::loader::detail {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
constexpr int kMillisecondsForLocks = 5000;

struct Crash {
  int signal = 0;
  Origin origin{};
  /// Set if the code asked to end the process.
  std::optional<int> exitStatus{};
};

/// One namespace's. It is never destroyed, so that a signal handler can use it.
struct Containment {
  enum class State { Watching, Ended, Reporting, Reported, Stopped, Announced };

  ProcessState& process;
  Teardown& teardown;
  CrashHooks hooks;
  const pid_t inProcess = getpid();
  std::atomic<State> state{State::Watching};
  /// The thread that moves the state to Reporting writes it.
  Crash crash{};
  Containment* older = nullptr;
};
using Progress = Containment::State;

std::atomic<Containment*> newestContainment{nullptr};
std::atomic<void (*)(const siginfo_t&, const void*) noexcept> crashReporter{nullptr};
[[gnu::tls_model("initial-exec")]] thread_local bool isReporting = false;

// Each thread that wants to stop takes a number, and waits until the supervisor has cleared it.
std::atomic<std::uint64_t> lastRequest{0};
std::atomic<std::uint64_t> lastCleared{0};
sem_t requests;

template <typename Predicate>
Containment* findContainment(Predicate matches) noexcept {
  Containment* each = newestContainment.load();
  while (each && (each->inProcess != getpid() || !matches(*each))) each = each->older;
  return each;
}

const char* nameOfSignal(int number) noexcept {
  if (number == SIGSEGV) return "a segmentation fault";
  if (number == SIGBUS) return "a bus error";
  if (number == SIGILL) return "an illegal instruction";
  if (number == SIGFPE) return "an arithmetic error";
  return number == SIGTRAP ? "a trap" : "an abort";
}

std::string describeCrash(const Containment& crashed) {
  const Crash& crash = crashed.crash;
  if (crash.exitStatus) return concat("a call of exit(", std::to_string(*crash.exitStatus), ")");
  const auto* code = reinterpret_cast<const void*>(crash.origin.code);
  const LoadedObject* library = crashed.process.links.index.findByAddress(code);
  return concat(crash.origin.isStackOverflow ? "a stack overflow" : nameOfSignal(crash.signal),
                " in ", library ? library->path.c_str() : "generated code");
}

void supervise() noexcept {
  blockAllSignals();
  pthread_setname_np(pthread_self(), "pyplex-crashes");
  const auto findAt = [](Progress state) {
    return findContainment([&](const Containment& each) { return each.state == state; });
  };
  for (;;) {
    TEMP_FAILURE_RETRY(sem_wait(&requests));
    const std::uint64_t request = lastRequest.load();
    while (Containment* crashed = findAt(Progress::Reported)) {
      crashed->hooks.beforeStop(describeCrash(*crashed));
      // With no supervisor, the waiting thread runs out of time.
      if (!crashed->teardown.stopCode()) return;
      crashed->state = Progress::Stopped;
    }
    passThroughSharedLocks();
    lastCleared.store(request);
    while (Containment* crashed = findAt(Progress::Stopped)) {
      crashed->state = Progress::Announced;
      crashed->hooks.afterStop();
    }
  }
}

void startSupervisor() {
  static std::atomic<pid_t> startedIn{0};
  if (startedIn.exchange(getpid()) == getpid()) return;
  try {
    sem_init(&requests, 0, 0);
    std::thread(supervise).detach();
  } catch (...) {
    startedIn = 0;
    throw;
  }
}

/// Returns only if the crash cannot be contained. All signals must be blocked.
void stopThisThread(Containment& owner, const Crash& crash, const siginfo_t& info,
                    const void* context) noexcept {
  if (!owner.hooks.mayStopThread()) return;
  Progress state = Progress::Watching;
  if (owner.state.compare_exchange_strong(state, Progress::Reporting)) {
    owner.crash = crash;
    isReporting = true;
    if (const auto report = crashReporter.load()) report(info, context);
    isReporting = false;
    owner.state = Progress::Reported;
  }
  if (state == Progress::Ended) return;
  const std::uint64_t request = ++lastRequest;
  sem_post(&requests);
  for (int waited = 0; lastCleared.load() < request; ++waited) {
    if (waited == kMillisecondsForLocks) return;
    usleep(1000);
  }
  for (;;) pause();
}

void containSignal(const siginfo_t& info, const ucontext_t& context) noexcept {
  if (isReporting) return;
  const auto findOwner = [](std::uintptr_t code) {
    return findContainment([&](const Containment& each) {
      return code != 0 && each.state != Progress::Ended && each.teardown.owns(code);
    });
  };
  Origin origin = findOrigin(info, context);
  Containment* owner = findOwner(origin.code);
  if (!owner) owner = findOwner(origin.code = origin.caller);
  // Once its memory has been discarded, a thread that was waiting in glibc may fault anywhere.
  if (!owner || (origin.isDeepInGlibc && owner->state != Progress::Announced)) return;
  stopThisThread(*owner, {info.si_signo, origin}, info, &context);
}

void containExit(Containment& owner, int status) noexcept {
  if (!owner.process.signals.signalsAreVirtual() || owner.inProcess != getpid()) return;
  sigset_t mask;
  blockAllSignals(&mask);
  ucontext_t context{};
  getcontext(&context);
  siginfo_t info{};
  info.si_signo = SIGABRT;
  info.si_code = SI_TKILL;
  info.si_pid = getpid();
  stopThisThread(owner, {.exitStatus = status}, info, &context);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

void exitOrStop(Containment& owner, int status) noexcept {
  containExit(owner, status);
  Teardown::exitProcess(owner.teardown, status);
}

template <void (*kExit)(int)>
void exitAtOnceOrStop(Containment& owner, int status) noexcept {
  containExit(owner, status);
  kExit(status);
}

void countHandlers(int change) noexcept {
  const SignalLock lock;
  for (const int number : kFatalSignals) countFaultHandlers(number, change);
}

}  // namespace

void containCrashes(Namespace& space, CrashHooks hooks) {
  prepareToFindOrigins();
  startSupervisor();
  ProcessState& process = NamespaceState::processOf(space);
  auto& created = *new Containment{process, NamespaceState::teardownOf(space), std::move(hooks)};
  while (!newestContainment.compare_exchange_weak(created.older, &created)) {
  }
  beforeHostsHandler = containSignal;
  countHandlers(+1);
  const std::lock_guard lock(process.links.loadLock);
  process.overrides.add({"exit"}, withContext<exitOrStop>(created));
  process.overrides.add({"_exit", "_Exit"}, withContext<exitAtOnceOrStop<_exit>>(created));
  process.overrides.add({"quick_exit"}, withContext<exitAtOnceOrStop<quick_exit>>(created));
}

bool stopContainingCrashes(Namespace& space) noexcept {
  const ProcessState& process = NamespaceState::processOf(space);
  Containment* own = findContainment([&](const auto& each) { return &each.process == &process; });
  if (!own) return true;
  Progress state = Progress::Watching;
  if (!own->state.compare_exchange_strong(state, Progress::Ended)) return false;
  own->hooks.beforeStop = nullptr;
  own->hooks.afterStop = nullptr;
  countHandlers(-1);
  return true;
}

void discardAfterCrash(Namespace& space) noexcept {
  NamespaceState::teardownOf(space).discardMemory();
}

void setCrashReporter(void (*report)(const siginfo_t&, const void*) noexcept) noexcept {
  crashReporter = report;
}

}  // namespace pyplex::loader::detail
