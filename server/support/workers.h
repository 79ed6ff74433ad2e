#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace pyplex::server {

/// Threads that take tasks in order. Any thread may post one.
class Workers {
 public:
  explicit Workers(std::size_t count);
  ~Workers() { stop(); }

  void post(std::function<void()> task);
  /// The tasks that are waiting or running.
  std::size_t unfinished() const;
  /// Waits for the running tasks. The others, and any posted later, never run.
  void stop() noexcept;

 private:
  void work();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t running_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pyplex::server
