// Ending the threads that nothing will wake.
//
// A thread pool, such as rayon's or torch's, waits for work until the process ends. Once a
// namespace has been released, only its own threads could wake each other. So if all of them are in
// a wait that has no timeout, they will sleep for ever. That is the state in which exit() finds a
// process's pools, so the destructors may run. Then each thread that is left is woken, as these
// waits allow at any time, and ends before it returns to the namespace's code.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <fstream>
#include <thread>

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {
namespace {

/// False from the moment at which it is woken, even if it then has to wait for a core.
bool kernelSaysAsleep(pid_t thread) {
  std::ifstream status(concat("/proc/self/task/", std::to_string(thread), "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:")) return line.starts_with("State:\tS");
  }
  return false;
}

}  // namespace

/// Marks a thread as asleep, if a namespace has started it.
class Teardown::Sleep {
 public:
  Sleep(void* object, bool isCondition, void* caller) noexcept {
    const ThreadState* state = pyplexThread.state;
    auto* thread = state ? static_cast<Thread*>(state->started) : nullptr;
    // A signal handler may wait while its thread is in a wait.
    if (!thread || thread->isAsleep()) return;
    thread_ = thread;
    thread->sleepsOn.store(object, std::memory_order_relaxed);
    thread->sleepsOnCondition.store(isCondition, std::memory_order_relaxed);
    thread->sleepsIn.store(caller, std::memory_order_relaxed);
    ++thread->sleepCount;
  }
  Sleep(const Sleep&) = delete;
  ~Sleep() {
    if (thread_) ++thread_->sleepCount;
  }
  bool mustEnd() const noexcept { return thread_ && thread_->mustEnd; }

 private:
  Thread* thread_ = nullptr;
};

// Not noexcept: pthread_cancel may unwind through it.
int Teardown::waitForCondition(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  {
    const Sleep sleep(condition, true, __builtin_return_address(0));
    const int result = pthread_cond_wait(condition, mutex);
    if (!sleep.mustEnd()) return result;
  }
  pthread_mutex_unlock(mutex);
  pthread_detach(pthread_self());  // The destructors have run, so nothing will join it.
  endThisThread();
}

// Rust's standard library, and C++'s atomic waits, use the kernel's futex directly.
long Teardown::systemCall(long number, void* first, long second, long third, void* fourth,
                          long fifth, long sixth) noexcept {
  const int operation = static_cast<int>(second) & FUTEX_CMD_MASK;
  const bool waitsForEver = number == SYS_futex && (second & FUTEX_PRIVATE_FLAG) && !fourth &&
                            (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET);
  if (!waitsForEver) return syscall(number, first, second, third, fourth, fifth, sixth);
  {
    const Sleep sleep(first, false, __builtin_return_address(0));
    const long result = syscall(number, first, second, third, fourth, fifth, sixth);
    if (!sleep.mustEnd()) return result;
  }
  pthread_detach(pthread_self());
  endThisThread();
}

void Teardown::addSleepOverrides(OverrideTable& table) {
  Override wait = plain(waitForCondition);
  // x86-64 has an older version too, whose condition variables have another layout.
  wait.onlyInPlaceOf = reinterpret_cast<std::uintptr_t>(pthread_cond_wait);
  table.add({"pthread_cond_wait"}, wait);
  table.add({"syscall"}, plain(systemCall));
}

// A thread that has been woken is not asleep to the kernel until it has counted that it woke. So if
// each is, and no count has changed meanwhile, none was on its way to wake another.
bool Teardown::areAllAsleep() const {
  const auto countAll = [this] {
    std::uint64_t sum = 0;
    for (const Thread& thread : threads_) sum += thread.sleepCount;
    return sum;
  };
  const auto isAsleep = [this](const Thread& thread) {
    // It may have called the host, and be waiting in another namespace.
    return thread.isAsleep() && links_.index.findByAddress(thread.sleepsIn.load()) &&
           kernelSaysAsleep(thread.id);
  };
  const std::uint64_t before = countAll();
  return std::all_of(threads_.begin(), threads_.end(), isAsleep) && countAll() == before;
}

void Teardown::wakeToEnd() noexcept {
  for (Thread& thread : threads_) thread.mustEnd = true;
  for (const Thread& thread : threads_) {
    if (thread.sleepsOnCondition) {
      pthread_cond_broadcast(static_cast<pthread_cond_t*>(thread.sleepsOn.load()));
    } else {
      syscall(SYS_futex, thread.sleepsOn.load(), FUTEX_WAKE_PRIVATE, INT_MAX);
    }
  }
}

void Teardown::watchThreads() noexcept try {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongestRest{1000};
  // A daemon thread takes up to 2 s to end, which is nothing to report.
  constexpr milliseconds kTimeToReport{3000};
  milliseconds waited{0};
  for (milliseconds rest{10};; rest = std::min(rest * 3 / 2, kLongestRest)) {
    std::this_thread::sleep_for(rest);
    std::unique_lock lock(mutex_);
    if (threads_.empty()) return;
    if (pinReason_.load()) {
      lock.unlock();
      return reportStay();
    }
    if (!areAllAsleep()) {
      lock.unlock();
      if (waited < kTimeToReport && (waited += rest) >= kTimeToReport) reportStay();
    } else if (finalizeDueIn_ == 0) {
      wakeToEnd();
    } else {
      lock.unlock();
      if (runDueDestructors() == Destructors::RanAndNoThreadIsLeft) return unmapEverything();
      rest = milliseconds(10);
      if (finalizeDueIn_ != 0) return reportStay();
    }
  }
} catch (const std::bad_alloc&) {
  pin("memory ran out while it was being released");
}

}  // namespace pyplex::loader::detail
