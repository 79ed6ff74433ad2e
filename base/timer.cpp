#include "base/timer.h"

#include <pthread.h>

#include <condition_variable>
#include <map>
#include <mutex>

namespace pyplex::base {

struct Timer::Shared {
  /// Guards the rest. No function runs or is destroyed under it.
  std::mutex mutex;
  std::condition_variable changed;
  std::map<Ticket, std::function<void()>> entries;
  std::uint64_t issued = 0;
  bool stopped = false;

  void run() {
    pthread_setname_np(pthread_self(), "pyplex-timer");
    std::unique_lock lock(mutex);
    while (!stopped) {
      if (entries.empty()) {
        changed.wait(lock);
      } else if (const auto due = entries.begin()->first.first; Clock::now() < due) {
        changed.wait_until(lock, due);
      } else {
        auto entry = entries.extract(entries.begin());
        lock.unlock();
        entry.mapped()();
        entry = {};
        lock.lock();
      }
    }
  }
};

Timer::Timer()
    : shared_(std::make_shared<Shared>()), thread_([shared = shared_] { shared->run(); }) {}

Timer::Ticket Timer::schedule(Clock::time_point time, std::function<void()> function) {
  const std::lock_guard lock(shared_->mutex);
  const Ticket ticket{time, ++shared_->issued};
  if (shared_->stopped) return ticket;
  const auto entry = shared_->entries.emplace(ticket, std::move(function)).first;
  if (entry == shared_->entries.begin()) shared_->changed.notify_one();
  return ticket;
}

void Timer::cancel(const Ticket& ticket) noexcept {
  // Declared first, so that it is destroyed after the lock is released.
  decltype(shared_->entries)::node_type entry;
  const std::lock_guard lock(shared_->mutex);
  entry = shared_->entries.extract(ticket);
}

void Timer::stop() noexcept {
  if (!thread_.joinable()) return;
  decltype(shared_->entries) dropped;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->stopped = true;
    dropped.swap(shared_->entries);
    shared_->changed.notify_one();
  }
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

}  // namespace pyplex::base
