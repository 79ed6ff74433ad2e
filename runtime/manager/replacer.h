// Carries out a ReplacementPolicy and a CrashPolicy, on a thread of its own.
#pragma once

#include <pyplex/manager.h>

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/task_queue.h"
#include "runtime/scheduler/scheduler.h"

namespace pyplex::detail {

/// Any thread may call it.
class Replacer : public std::enable_shared_from_this<Replacer> {
 public:
  /// What it needs from the manager. Both may block.
  struct Actions {
    std::function<void(std::size_t index)> replace;
    std::function<bool(const std::shared_ptr<Worker>&)> isInRotation;
  };

  /// Throws std::system_error if its thread cannot start.
  Replacer(std::shared_ptr<Scheduler> scheduler, const InterpreterOptions& options,
           Actions actions);

  void noteCrash(const std::shared_ptr<Worker>& worker);
  /// Looks at the worker again after the policy's time, and replaces it if it is still stuck.
  void watch(const std::shared_ptr<Worker>& worker, std::chrono::milliseconds atLeast = {});
  /// Returns false if an attempt is still under way at the deadline. Call it once.
  bool stop(Clock::time_point deadline) noexcept;
  void addTo(ManagerStats& stats) const;

 private:
  void replaceIfStillStuck(const std::shared_ptr<Worker>& worker);
  /// Needs the mutex.
  std::size_t countLeft() const;
  void replaceCrashed(const std::shared_ptr<Worker>& worker);
  /// Returns null if it succeeded.
  std::exception_ptr attempt(std::size_t index);
  void report(const char* kind, std::size_t index, const std::exception_ptr& error) const;
  void reportCrash(const Worker& worker, bool willBeReplaced) const;

  const std::shared_ptr<Scheduler> scheduler_;
  const Actions actions_;

  /// Guards the policies' functions, and the rest up to thread_.
  mutable std::mutex mutex_;
  ReplacementPolicy policy_;
  /// Only this object's thread uses its maxReplacements, and counts it down.
  CrashPolicy crashPolicy_;
  std::uint64_t crashes_ = 0;
  std::uint64_t attempts_ = 0;
  std::size_t failuresInARow_ = 0;
  std::vector<std::weak_ptr<Worker>> replaced_;
  std::optional<Clock::time_point> since_;

  base::TaskThreads thread_;
};

}  // namespace pyplex::detail
