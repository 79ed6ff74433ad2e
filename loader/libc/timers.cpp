#include "loader/libc/timers.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "loader/libc/process_state.h"

namespace pyplex::loader::detail {
namespace {

using std::chrono::microseconds;
using std::chrono::seconds;

static_assert(ITIMER_REAL == 0 && ITIMER_VIRTUAL == 1 && ITIMER_PROF == 2);
constexpr int kSignals[] = {SIGALRM, SIGVTALRM, SIGPROF};

// Far enough to mean never, and near enough that no sum overflows.
constexpr std::time_t kMaxSeconds = UINT32_MAX;
// Nothing wakes a thread by the CPU time used, so it looks this often.
constexpr microseconds kCpuTick{4000};

bool isValid(const timeval& time) {
  return time.tv_sec >= 0 && time.tv_usec >= 0 && time.tv_usec < 1000000;
}

microseconds durationOf(const timeval& time) {
  return seconds(std::min(time.tv_sec, kMaxSeconds)) + microseconds(time.tv_usec);
}

timeval timevalOf(microseconds time) { return {time / seconds(1), (time % seconds(1)).count()}; }

microseconds readClock(int which) {
  if (which == ITIMER_REAL) {
    return duration_cast<microseconds>(std::chrono::steady_clock::now().time_since_epoch());
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return durationOf(usage.ru_utime) + durationOf(which == ITIMER_PROF ? usage.ru_stime : timeval{});
}

int setTimer(ProcessState& process, int which, const itimerval* value, itimerval* previous) {
  if (!process.signals.signalsAreVirtual()) {
    return setitimer(__itimer_which(which), value, previous);
  }
  const itimerval off{};
  return resultOf(process.timers.exchange(which, value ? value : &off, previous));
}

int getTimer(ProcessState& process, int which, itimerval* current) {
  if (!process.signals.signalsAreVirtual()) return getitimer(__itimer_which(which), current);
  return resultOf(process.timers.exchange(which, nullptr, current));
}

unsigned setAlarm(ProcessState& process, unsigned delay) {
  if (!process.signals.signalsAreVirtual()) return alarm(delay);
  const itimerval value{{}, {delay, 0}};
  itimerval previous{};
  setTimer(process, ITIMER_REAL, &value, &previous);
  // The kernel's rounding: to the nearest second, but never down to "no alarm".
  const auto [whole, part] = previous.it_value;
  return static_cast<unsigned>(whole + (part >= 500000 || (whole == 0 && part > 0)));
}

useconds_t setFineAlarm(ProcessState& process, useconds_t delay, useconds_t interval) {
  const itimerval value{{0, interval}, {0, delay}};
  itimerval previous{};
  if (setTimer(process, ITIMER_REAL, &value, &previous) != 0) return static_cast<useconds_t>(-1);
  return static_cast<useconds_t>(durationOf(previous.it_value).count());
}

}  // namespace

int IntervalTimers::exchange(int which, const itimerval* value, itimerval* previous) noexcept {
  if (which < 0 || which >= std::ssize(timers_)) return EINVAL;
  if (value && !(isValid(value->it_value) && isValid(value->it_interval))) return EINVAL;
  const Duration delay = value ? durationOf(value->it_value) : Duration{};
  const std::lock_guard lock(mutex_);
  if (delay != Duration{} && !watching_) {
    if (thread_.joinable()) thread_.join();
    try {
      thread_ = std::thread(&IntervalTimers::watch, this);
    } catch (const std::exception&) {
      return EAGAIN;
    }
    watching_ = true;
  }
  const Duration now = readClock(which);
  const Timer before = timers_[which];
  if (value) {
    timers_[which] =
        delay != Duration{} ? Timer{now + delay, durationOf(value->it_interval)} : Timer{};
    changed_.notify_one();
  }
  const Duration left =
      before.due != Duration{} ? std::max(before.due - now, Duration{1}) : Duration{};
  if (previous) *previous = {timevalOf(before.interval), timevalOf(left)};
  return 0;
}

void IntervalTimers::watch() {
  pthread_setname_np(pthread_self(), "pyplex-alarm");
  std::unique_lock lock(mutex_);
  const auto isRunning = [](const Timer& timer) { return timer.due != Duration{}; };
  while (std::any_of(timers_.begin(), timers_.end(), isRunning)) {
    std::optional<int> expired;
    Duration pause = seconds(kMaxSeconds);
    for (int which = 0; which < std::ssize(timers_) && !expired; ++which) {
      Timer& timer = timers_[which];
      if (!isRunning(timer)) continue;
      const Duration now = readClock(which);
      pause = std::min(pause, which == ITIMER_REAL ? timer.due - now : kCpuTick);
      if (now < timer.due) continue;
      expired = which;
      // Ticks that were missed count as one, as pending signals do.
      timer.due = timer.interval != Duration{}
                      ? now + timer.interval - (now - timer.due) % timer.interval
                      : Duration{};
    }
    if (!expired) {
      changed_.wait_for(lock, pause);
      continue;
    }
    // The handler may set a timer, so it runs unlocked. A timer that nothing handles stops.
    const Duration next = timers_[*expired].due;
    lock.unlock();
    bool handled = false;
    gate_.run([&] { handled = signals_.deliver(kSignals[*expired]); });
    lock.lock();
    if (!handled && timers_[*expired].due == next) timers_[*expired] = {};
  }
  watching_ = false;
}

void IntervalTimers::stop() noexcept {
  std::unique_lock lock(mutex_);
  timers_ = {};
  changed_.notify_one();
  std::thread thread = std::move(thread_);
  lock.unlock();
  if (thread.joinable()) thread.join();
}

void addTimerOverrides(OverrideTable& table, ProcessState& process) {
  table.add({"alarm"}, withContext<setAlarm>(process));
  table.add({"ualarm"}, withContext<setFineAlarm>(process));
  table.add({"setitimer"}, withContext<setTimer>(process));
  table.add({"getitimer"}, withContext<getTimer>(process));
}

}  // namespace pyplex::loader::detail
