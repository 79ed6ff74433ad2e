#include "server/repository/rollout.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "server/repository/triton.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// Hands the model to `disposals` once its last user has dropped it.
std::shared_ptr<Model> disposedOfBy(std::shared_ptr<base::TaskQueue> disposals,
                                    std::shared_ptr<Model> model) {
  Model* const pointer = model.get();
  return {pointer, [disposals = std::move(disposals), model = std::move(model)](Model*) mutable {
            try {
              disposals->post([owned = std::move(model)] {});
            } catch (const std::bad_alloc&) {
              return;  // It has been destroyed here instead.
            }
          }};
}

std::shared_ptr<Model> findVersion(const Versions& versions, std::uint64_t number) {
  const auto found = std::find_if(versions.begin(), versions.end(), [&](const auto& model) {
    return model->files().number == number;
  });
  return found == versions.end() ? nullptr : *found;
}

class Rollout {
 public:
  Rollout(const RolloutPlan& plan, const RolloutServices& services)
      : plan_(plan), services_(services) {}

  RolloutResult run() && {
    try {
      if (!plan_.files.error.empty()) throw Error(plan_.files.error);
      const std::size_t maxBodyBytes = services_.options.maxBodyBytes;
      VersionPolicy policy = readVersionPolicy(plan_.files, maxBodyBytes);
      if (!policy.isGiven) policy = readTritonVersions(plan_.files, maxBodyBytes, services_.pools);
      policy.pinned.empty() ? loadHighest(policy.count) : loadPinned(policy.pinned);
    } catch (const std::exception& error) {
      fail({}, error);
      result_.versions = plan_.serving;
    }
    std::sort(result_.versions.begin(), result_.versions.end(),
              [](const auto& a, const auto& b) { return a->files().number > b->files().number; });
    if (hasFailed() && !result_.versions.empty()) {
      log(LogLevel::Warning, "rollout_incomplete",
          {{"model", plan_.name},
           {"version", result_.versions[0]->files().version},
           {"message", "a load failed, so this version is the highest that serves"}});
    }
    return std::move(result_);
  }

 private:
  bool hasFailed() const { return !result_.failures.empty(); }

  void loadHighest(std::size_t count) {
    for (const VersionFiles& files : plan_.files.versions) {
      // A version that serves is not given up for a lower one, even if its folder has gone.
      if (hasFailed()) keepServing(count, files.number + 1);
      if (result_.versions.size() == count) return;
      add(files);
    }
    if (hasFailed()) keepServing(count);
  }

  void loadPinned(const std::vector<std::uint64_t>& pinned) {
    const std::vector<VersionFiles>& onDisk = plan_.files.versions;
    for (const std::uint64_t number : pinned) {
      const auto files = std::find_if(onDisk.begin(), onDisk.end(),
                                      [&](const auto& some) { return some.number == number; });
      if (files != onDisk.end()) {
        add(*files);
      } else {
        const std::string version = std::to_string(number);
        fail(version, Error("\"versions\" names version " + version + ", which has no folder"));
        keepIfServing(number);
      }
    }
    if (hasFailed()) keepServing(pinned.size());
  }

  /// Fills the result up to `count`, with the versions from `lowest` up that are serving.
  void keepServing(std::size_t count, std::uint64_t lowest = 0) {
    for (const auto& model : plan_.serving) {
      const std::uint64_t number = model->files().number;
      if (result_.versions.size() < count && number >= lowest) keepIfServing(number);
    }
  }

  void keepIfServing(std::uint64_t number) {
    if (findVersion(result_.versions, number)) return;
    if (auto model = findVersion(plan_.serving, number)) result_.versions.push_back(model);
  }

  void add(const VersionFiles& files) {
    const std::shared_ptr<Model> serving = findVersion(plan_.serving, files.number);
    const bool isUnchanged = serving && serving->files() == files;
    if (isUnchanged && (!plan_.reloadsUnchanged || hasFailed())) return keepIfServing(files.number);
    try {
      result_.versions.push_back(load(files));
    } catch (const std::exception& error) {
      fail(files.version, error);
      keepIfServing(files.number);
    }
  }

  std::shared_ptr<Model> load(const VersionFiles& files) const {
    if (!files.error.empty()) throw Error(files.error);
    const ServerOptions& options = services_.options;
    ModelConfig config = readConfig(files, options.maxBodyBytes);
    // If a copy is still under way, the files change meanwhile, and the Model then refuses them.
    std::this_thread::sleep_for(fromSeconds(secondsUntilSettled(files, options.settleTime)));
    const Clock::time_point start = Clock::now();
    auto model =
        std::make_shared<Model>(plan_.name, files, std::move(config), options, services_.pools,
                                services_.metrics.forModel(plan_.name), plan_.isRolling);
    log(LogLevel::Info, "model_loaded",
        {{"model", plan_.name},
         {"version", files.version},
         {"path", files.model},
         {"config", files.config},
         {"pool", model->pool().number()},
         {"seconds", secondsSince(start)}});
    return disposedOfBy(services_.disposals, std::move(model));
  }

  void fail(const std::string& version, const std::exception& error) {
    const Failure failure = describeFailure(error);
    log(LogLevel::Error, "load_failed",
        {{"model", plan_.name},
         {"version", version},
         {"attempt", std::int64_t{plan_.attempt}},
         {"error", failure.message},
         {"traceback", failure.traceback}});
    result_.failures.push_back({version, failure});
  }

  const RolloutPlan& plan_;
  const RolloutServices& services_;
  RolloutResult result_;
};

}  // namespace

RolloutResult rollOut(const RolloutPlan& plan, const RolloutServices& services) {
  return Rollout(plan, services).run();
}

}  // namespace pyplex::server
