#include "loader/libc/signal_relay.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

// Only ever added to, so that a signal handler can walk it without a lock.
std::atomic<SignalRelay*> firstRelay{nullptr};

pid_t threadId() noexcept { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace

SignalRelay::SignalRelay() : mainThread_(threadId()) {
  const SignalLock lock;
  next_ = firstRelay.load();
  firstRelay.store(this);
}

bool SignalRelay::carries(int number) noexcept {
  return number > 0 && number < NSIG && number != SIGSEGV && number != SIGBUS && number != SIGILL &&
         number != SIGFPE && number != SIGABRT && number != SIGTRAP && number != SIGSYS;
}

bool SignalRelay::isMainThread() const noexcept { return threadId() == mainThread_; }

void SignalRelay::set(int number, const struct sigaction& action) noexcept {
  const bool handles = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  handlers_[number].store(handles ? action.sa_sigaction : nullptr);
  struct sigaction real = action;
  if (handles) {
    real.sa_sigaction = relay;
    real.sa_flags = (action.sa_flags | SA_SIGINFO) & ~static_cast<int>(SA_RESETHAND);
  } else {
    for (const SignalRelay* other = firstRelay.load(); other; other = other->next_) {
      if (other->handlers_[number].load()) return;
    }
  }
  sigaction(number, &real, nullptr);
}

bool SignalRelay::send(int number) const noexcept {
  return handlers_[number].load() && syscall(SYS_tgkill, getpid(), mainThread_, number) == 0;
}

void SignalRelay::relay(int number, siginfo_t* info, void* context) {
  const int savedErrno = errno;
  const SignalRelay* const first = firstRelay.load();
  const pid_t thread = threadId();
  // A signal aimed at a main thread, by send() or by the program, is for that namespace alone.
  bool forThisThread = false;
  for (const SignalRelay* each = first; each && info->si_code == SI_TKILL; each = each->next_) {
    forThisThread = forThisThread || each->mainThread_ == thread;
  }
  for (const SignalRelay* each = first; each && !forThisThread; each = each->next_) {
    if (each->mainThread_ != thread) each->send(number);
  }
  for (const SignalRelay* each = first; each; each = each->next_) {
    const Handler handler = each->handlers_[number].load();
    if (handler && each->mainThread_ == thread) handler(number, info, context);
  }
  errno = savedErrno;
}

}  // namespace pyplex::loader::detail
