#include "server/support/workers.h"

#include "server/support/log.h"

namespace pyplex::server {

Workers::Workers(std::size_t count) {
  try {
    while (threads_.size() < count) threads_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

void Workers::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

std::size_t Workers::unfinished() const {
  const std::lock_guard lock(mutex_);
  return tasks_.size() + running_;
}

void Workers::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  tasks_.clear();
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    try {
      task();
    } catch (const std::exception& error) {
      log(LogLevel::Error, "internal_error", {{"error", error.what()}});
    }
    task = nullptr;
    lock.lock();
    --running_;
  }
}

}  // namespace pyplex::server
