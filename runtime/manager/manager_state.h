// What stands behind an InterpreterManager: which interpreters it has, how they start, and the
// order in which everything shuts down.
#pragma once

#include <pyplex/manager.h>

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/manager/replacer.h"
#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {

/// Any thread may call it.
class ManagerState : public std::enable_shared_from_this<ManagerState> {
 public:
  /// Checks the options and finds the Python. It starts no interpreter.
  static std::shared_ptr<ManagerState> create(InterpreterOptions options);
  /// For create() only.
  explicit ManagerState(InterpreterOptions options);

  void grow(std::size_t count);
  void replace(std::size_t index);
  /// Returns whether everything has ended. Only the first call waits.
  bool shutDown(Clock::time_point deadline) noexcept;

  ManagerStats stats() const;
  const InterpreterOptions& options() const noexcept { return options_; }
  Scheduler& scheduler() const noexcept { return *replicator_.scheduler; }
  const Replicator& replicator() const noexcept { return replicator_; }

 private:
  enum class State : std::uint8_t { Running, Stopping, Stopped, Abandoned };

  /// Starts and warms `count` interpreters from index `first`, and puts them into rotation.
  void startWorkers(std::size_t first, std::size_t count);
  /// Adds the new worker to `started`, which has room for it.
  std::future<void> launchWorker(std::size_t index, Workers& started);
  void forgetFinishedWorkers();
  bool isInRotation(const std::shared_ptr<Worker>& worker);

  InterpreterOptions options_;
  const std::shared_ptr<const EngineConfig> config_;
  /// Copied once, so that growing the pool never reads it while the host changes it.
  const EnvironmentVariables hostEnvironment_;
  const Replicator replicator_;
  /// Null unless the options have a ReplacementPolicy or a CrashPolicy.
  std::shared_ptr<Replacer> replacer_;
  /// Set in a forked child, where destroying this object would take locks and join threads.
  std::shared_ptr<ManagerState> leaked_;

  /// Held throughout grow() and replace().
  std::mutex resizeMutex_;
  /// Guards these two, and the host's functions in options_.
  mutable std::mutex mutex_;
  State state_ = State::Running;
  /// Those in rotation, those that are starting, and replaced ones that still have their memory.
  /// It is constant once the state is not Running.
  Workers workers_;
};

}  // namespace pyplex::detail
