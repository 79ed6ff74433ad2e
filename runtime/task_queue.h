// Work for an interpreter's own threads.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/start_thread.h"

namespace pyplex::detail {

/// Any thread may call it. Tasks must not throw.
class TaskQueue {
 public:
  /// Returns false, and drops the task, once the queue is closed.
  bool post(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return false;
      tasks_.push_back(std::move(task));
    }
    changed_.notify_one();
    return true;
  }

  /// Runs tasks on this thread, until the queue is closed and empty.
  void serve() {
    while (const std::function<void()> task = next()) task();
  }

  void close() noexcept {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return {};
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
};

/// A queue with a thread of its own, which ends once it has run what was posted before close().
class TaskThread {
 public:
  TaskThread() {
    std::packaged_task<void()> serve([queue = queue_] { queue->serve(); });
    served_ = serve.get_future();
    thread_ = startThread(std::move(serve));
  }
  TaskThread(const TaskThread&) = delete;
  TaskThread& operator=(const TaskThread&) = delete;
  ~TaskThread() {
    queue_->close();
    if (thread_.joinable()) thread_.detach();
  }

  const std::shared_ptr<TaskQueue>& queue() const noexcept { return queue_; }

  /// Closes the queue and waits for the thread, unless that is the caller. If a task still runs at
  /// the deadline, the thread is left to go on.
  void finish(std::chrono::steady_clock::time_point deadline) noexcept {
    queue_->close();
    if (thread_.get_id() == std::this_thread::get_id()) return;
    if (served_.wait_until(deadline) == std::future_status::ready) thread_.join();
  }

 private:
  std::shared_ptr<TaskQueue> queue_ = std::make_shared<TaskQueue>();
  std::future<void> served_;
  std::thread thread_;
};

}  // namespace pyplex::detail
