// Which models there are, and which versions of each are serving.
//
// Models load on a pool of threads, independently of each other. One model has one load at a time:
// whatever is asked of it meanwhile is merged into one further load.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/task_queue.h"
#include "server/repository/load_schedule.h"
#include "server/repository/rollout.h"

namespace pyplex::server {

/// The outcome of the latest load or unload of a model. Other versions may go on serving while it
/// is Loading, and after it has Failed.
enum class ModelState : std::uint8_t { Loading, Ready, Failed, Unloaded };

/// Any thread may call it.
class ModelManager {
 public:
  using Versions = server::Versions;
  /// Told that a load is over, on any thread. `error` is null, or else a RequestError.
  using Done = std::function<void(const std::string& name, const std::exception_ptr& error)>;

  /// A line of the repository's index. A version has at most one.
  struct IndexEntry {
    std::string name;
    std::string version;
    ModelState state;
    /// Why it cannot serve, or else why its latest reload failed.
    std::string reason{};
  };

  /// Calls findAtStart(), unless the options say that the files come later.
  ModelManager(const ServerOptions& options, InterpreterPools& pools, Metrics& metrics);

  /// An empty version means the highest. Throws RequestError.
  std::shared_ptr<Model> find(std::string_view name, std::string_view version) const;
  Versions versionsOf(std::string_view name) const;
  /// Whether each model can serve. It lists the models that were on disk at the start or have
  /// served since.
  std::map<std::string, bool> readiness() const;
  /// Whether a version failed in each model's latest load.
  std::map<std::string, bool> failedLoads() const;
  /// The figures of each version that serves.
  std::vector<Snapshot::Version> snapshotVersions() const;
  /// The repository's index. It reads the disk, to include the models that are not loaded.
  std::vector<IndexEntry> index() const;

  /// Finds the models, and loads none yet. Throws Error if it cannot read the repository.
  void findAtStart();
  std::size_t countAtStart() const noexcept { return sourcesAtStart_.size(); }
  /// Starts to load those models, and tells `done` of each.
  void loadAtStart(const Done& done);
  /// Reads the repository's folder, and starts to load a model again. Its new versions replace the
  /// old ones once they are all warm. If it throws, `done` is not called.
  void load(const std::string& name, Done done);
  /// Does not wait: a load that is under way is discarded when it ends, and requests that have
  /// begun still finish. Throws RequestError.
  void unload(const std::string& name);
  /// Makes the next tick() load what is new, has changed or has failed, as SIGHUP asks.
  void refresh();
  /// Starts the polls, retries and refreshes that are due. It never waits. Call it often.
  void tick();

  /// Drops the loads that have not begun. Returns false if one is still running at the deadline.
  bool stopLoading(Clock::time_point deadline);
  /// Returns false if a Model is still being destroyed at the deadline. Afterwards, each is
  /// destroyed by its last user.
  bool stopDisposing(Clock::time_point deadline) { return disposer_.finish(deadline); }

 private:
  /// What has been asked of a model, and has not begun.
  struct PendingLoad {
    Trigger trigger = Trigger::Timer;
    ModelSource source{};
    std::vector<Done> waiters{};
  };

  struct Entry {
    ModelState state = ModelState::Loading;
    Versions versions{};
    /// Whether the server's readiness depends on this model.
    bool isExpected = false;
    /// What went wrong in its latest load.
    std::vector<LoadFailure> failures{};
    /// Keeps the model's series in /metrics, from its first load on.
    std::shared_ptr<ModelMetrics> metrics{};

    LoadSchedule schedule{};
    std::optional<PendingLoad> pending{};
    /// Whether work() is queued or running for it. The entry stays for that long.
    bool hasWorker = false;
    /// Whether it has been unloaded since its running load began.
    bool isCancelled = false;
  };

  std::map<std::string, ModelSource> sources() const;
  /// Returns sources(), and forgets each model that neither serves nor has files. Such a model
  /// would otherwise keep the server unready, and its series in /metrics, for ever.
  std::map<std::string, ModelSource> rescan();
  /// Looks at all models, or with `onlyDue` at those whose schedule asks for it.
  void scan(Trigger trigger, bool onlyDue);
  /// Needs the lock.
  void enqueue(const std::string& name, Trigger trigger, const ModelSource& source, Done done = {});
  /// Runs a model's pending loads, until it has none.
  void work(const std::string& name);
  /// Throws RequestError if a version fails.
  void run(const std::string& name, const PendingLoad& load);
  std::optional<RolloutPlan> plan(const std::string& name, Trigger trigger, ModelFiles files);

  const ServerOptions& options_;
  Metrics& metrics_;
  base::TaskThreads disposer_;
  const RolloutServices services_;
  /// Only the main thread uses it.
  std::map<std::string, ModelSource> sourcesAtStart_;

  /// Guards the members below. No model loads under it, and no Done is called.
  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  bool wantsRefresh_ = false;
  bool isScanning_ = false;
  Clock::time_point lastPoll_ = Clock::now();
  int scanFailures_ = 0;
  /// After a scan has failed, only a poll or a refresh() starts another before this time.
  Clock::time_point nextScan_;

  base::TaskThreads loaders_;
};

}  // namespace pyplex::server
