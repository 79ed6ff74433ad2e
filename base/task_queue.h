// Handing work to other threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/spinner.h"
#include "base/thread.h"
#include "base/usage_gate.h"

namespace pyplex::base {

/// Tasks, which start in order and must not throw. Any thread may call it.
class TaskQueue {
 public:
  /// Returns false, and drops the task, once the queue is closed.
  bool post(std::function<void()> task);
  /// Runs tasks on this thread, until the queue is closed and empty.
  void serve();
  /// Runs the next task on this thread, unless the queue is closed and empty.
  void serveOne();
  bool isEmpty() const noexcept;
  void close() noexcept;
  /// Drops the tasks that have not started.
  void clear() noexcept;

 private:
  std::function<void()> next(Spinner& spinner);

  /// Guards tasks_ and closed_. No task runs or is destroyed under it.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
  /// Goes up after each post has unlocked, so that a thread that spins on it finds the lock free.
  std::atomic<std::size_t> posts_{0};
};

/// A queue with threads of its own. Destroying it closes the queue and does not wait: the threads
/// end once they have run what was posted.
class TaskThreads {
 public:
  /// Throws std::system_error if a thread cannot start.
  explicit TaskThreads(std::size_t count = 1);
  TaskThreads(const TaskThreads&) = delete;
  TaskThreads& operator=(const TaskThreads&) = delete;
  ~TaskThreads() { finish({}); }

  /// It may outlive this object.
  const std::shared_ptr<TaskQueue>& queue() const noexcept { return queue_; }
  bool post(std::function<void()> task) const { return queue_->post(std::move(task)); }

  /// Closes the queue and waits for the threads, unless the caller is one of them. Returns false
  /// if one is still in a task at the deadline, and leaves it to go on. For one thread at a time.
  bool finish(Clock::time_point deadline) noexcept;

 private:
  const std::shared_ptr<TaskQueue> queue_ = std::make_shared<TaskQueue>();
  const std::shared_ptr<UsageGate> serving_ = std::make_shared<UsageGate>();
  std::vector<Thread> threads_;
};

}  // namespace pyplex::base
