#include "base/task_queue.h"

#include <algorithm>
#include <utility>

namespace pyplex::base {

bool TaskQueue::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    tasks_.push_back(std::move(task));
  }
  posts_.fetch_add(1, std::memory_order_relaxed);
  changed_.notify_one();
  return true;
}

void TaskQueue::serve() {
  Spinner spinner;
  while (const std::function<void()> task = next(spinner)) task();
}

void TaskQueue::serveOne() {
  Spinner spinner;
  if (const std::function<void()> task = next(spinner)) task();
}

bool TaskQueue::isEmpty() const noexcept {
  const std::lock_guard lock(mutex_);
  return tasks_.empty();
}

std::function<void()> TaskQueue::next(Spinner& spinner) {
  std::unique_lock lock(mutex_);
  if (tasks_.empty() && !closed_) {
    const std::size_t seen = posts_.load(std::memory_order_relaxed);
    lock.unlock();
    spinner.spinUntil([&] { return posts_.load(std::memory_order_relaxed) != seen; });
    lock.lock();
  }
  changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
  if (tasks_.empty()) return {};
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void TaskQueue::close() noexcept {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void TaskQueue::clear() noexcept {
  for (std::function<void()> dropped;; dropped = nullptr) {
    const std::lock_guard lock(mutex_);
    if (tasks_.empty()) return;
    dropped.swap(tasks_.front());
    tasks_.pop_front();
  }
}

TaskThreads::TaskThreads(std::size_t count) {
  try {
    while (threads_.size() < count) {
      serving_->tryEnter();
      threads_.emplace_back([queue = queue_, serving = serving_] {
        queue->serve();
        serving->leave();
      });
    }
  } catch (...) {
    finish({});
    throw;
  }
}

bool TaskThreads::finish(Clock::time_point deadline) noexcept {
  queue_->close();
  serving_->close();
  const bool isOwnThread =
      std::any_of(threads_.begin(), threads_.end(), std::mem_fn(&Thread::isCurrent));
  const bool hasEnded = !isOwnThread && serving_->waitUntilEmpty(deadline);
  for (Thread& thread : threads_) hasEnded ? thread.join() : thread.detach();
  threads_.clear();
  return hasEnded;
}

}  // namespace pyplex::base
