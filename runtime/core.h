// What stands behind an InterpreterManager. Handles share it, so it may outlive the manager,
// as an empty shell that answers ShutdownError.
#pragma once

#include <pyplex/manager.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/timer.h"
#include "runtime/host_process.h"
#include "runtime/pool.h"
#include "runtime/python/python_install.h"
#include "runtime/registry.h"
#include "runtime/task_queue.h"
#include "runtime/warm_up.h"

namespace pyplex::detail {

class Instance;

/// Any thread may call it.
class Core : public std::enable_shared_from_this<Core> {
 public:
  using Instances = std::vector<std::shared_ptr<Instance>>;

  /// Checks the options and finds the Python. It starts no interpreter.
  explicit Core(InterpreterOptions options);

  void grow(std::size_t count);
  void replace(std::size_t index);
  /// Called once, when the manager is destroyed.
  void shutDown() noexcept;

  /// Empty at the deadline. A thread that holds a session never waits.
  std::optional<InterpreterSession> acquire(std::optional<Clock::time_point> deadline);
  /// The session that this thread holds, else acquire().
  InterpreterSession reuseOrAcquire();

  /// Those in rotation, by index.
  Instances instances() const;
  /// Also those that are starting, and those that were replaced and have not yet finished.
  Instances everyInstance() const;

  /// Runs the host's code for the timer, which must stay free to interrupt and to expire calls.
  void notify(const std::function<void()>& task) noexcept;

  /// Counts a running host function, so that shutDown() can wait for it. Throws ShutdownError.
  class HostCall {
   public:
    explicit HostCall(Core& core);
    HostCall(const HostCall&) = delete;
    HostCall& operator=(const HostCall&) = delete;
    ~HostCall() { core_.hostCalls_.fetch_sub(1); }

   private:
    Core& core_;
  };

  bool hasLogger() const;
  void log(const LogRecord& record) const noexcept;

  void countMissedDeadline() noexcept { missedDeadlines_.fetch_add(1, std::memory_order_relaxed); }
  ManagerStats stats() const;

  const InterpreterOptions& options() const noexcept { return options_; }
  const PythonInstall& python() const noexcept { return python_; }
  const std::string& bridgePath() const noexcept { return bridgePath_; }
  const HomeProcess& home() const noexcept { return home_; }
  Pool& pool() noexcept { return pool_; }
  Registry& registry() noexcept { return registry_; }
  base::Timer& timer() noexcept { return timer_; }
  WarmUpList& warmUps() noexcept { return warmUps_; }

 private:
  /// Starts and warms `count` interpreters from index `first`, and puts them into rotation.
  void startInstances(std::size_t first, std::size_t count);
  /// If it throws, it has changed nothing.
  void putInRotation(const Instances& started, const std::vector<Slot*>& slots);
  std::shared_ptr<Instance> createInstance(std::size_t index);
  void forgetFinishedInstances();

  const HomeProcess home_;
  InterpreterOptions options_;
  const PythonInstall python_;
  const std::string bridgePath_;
  /// Copied once, so that growing the pool never reads it while the host changes it.
  const EnvironmentVariables hostEnvironment_;
  Pool pool_;
  Registry registry_;
  WarmUpList warmUps_;
  base::Timer timer_;
  TaskThread notifier_;
  std::atomic<std::size_t> hostCalls_{0};
  std::atomic<bool> hostIsGone_{false};
  std::atomic<std::uint64_t> missedDeadlines_{0};

  /// Held throughout grow() and replace().
  std::mutex resizeMutex_;
  /// Guards these two, and options_.logger.
  mutable std::mutex mutex_;
  Instances inRotation_;
  Instances everyInstance_;
};

}  // namespace pyplex::detail
