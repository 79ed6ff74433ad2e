// Which models there are, and which versions of each are serving.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/repository/model.h"

namespace pyplex::server {

/// The outcome of the latest load or unload of a model. Its older versions go on serving while it
/// is Loading, and after it has Failed.
enum class ModelState : std::uint8_t { Loading, Ready, Failed, Unloaded };

/// Any thread may read it, and one at a time may change it.
class ModelManager {
 public:
  /// The highest first.
  using Versions = std::vector<std::shared_ptr<Model>>;

  /// A line of the repository's index: a version that is loaded, or a model that is not Ready.
  struct IndexEntry {
    std::string name;
    std::string version;
    ModelState state;
    /// Why it cannot serve.
    std::string reason{};
  };

  /// Finds the models, and loads none yet. Throws Error if it cannot read the repository.
  ModelManager(const ServerOptions& options, InterpreterPools& pools, Metrics& metrics);

  /// An empty version means the highest. Throws RequestError.
  std::shared_ptr<Model> find(std::string_view name, std::string_view version) const;
  Versions versionsOf(std::string_view name) const;
  /// Whether each model can serve. It lists the models that were on disk at the start or have
  /// served since.
  std::map<std::string, bool> readiness() const;
  /// The repository's index. It reads the disk, to include the models that are not loaded.
  std::vector<IndexEntry> index() const;

  /// Reads a model's files again. Its new versions replace the old ones once they are all warm.
  /// Throws RequestError, and then the old ones go on.
  void load(const std::string& name);
  /// Requests that have begun still finish. Throws RequestError.
  void unload(const std::string& name);
  /// Loads the models whose files are new or have changed. Failures go to the log.
  void refresh();

 private:
  struct Entry {
    ModelState state = ModelState::Loading;
    Versions versions{};
    /// Whether the server's readiness depends on this model.
    bool isExpected = false;
    /// What went wrong, if it has Failed.
    std::string failure{};
    /// The files that the latest load found, so that refresh() tries each change to them once.
    std::vector<VersionFiles> seen{};
    /// Keeps the model's series in /metrics, from its first load on.
    std::shared_ptr<ModelMetrics> metrics{};
  };

  std::map<std::string, ModelSource> sources() const;
  /// Returns sources(), and forgets each model that neither serves nor has files. Such a model
  /// would otherwise keep the server unready, and its series in /metrics, for ever.
  std::map<std::string, ModelSource> rescan();
  bool isAnyReady() const;
  void load(const std::string& name, const ModelSource& source, bool onlyIfChanged);
  Versions loadVersions(const std::string& name, const std::vector<VersionFiles>& found,
                        const Versions& reusable);
  [[noreturn]] void fail(const std::string& name, const std::exception& error);
  /// Calls `apply` on the model's entry, under the lock.
  template <typename Change>
  auto change(const std::string& name, Change apply);

  const ServerOptions& options_;
  InterpreterPools& pools_;
  Metrics& metrics_;
  /// Guards entries_. No model loads under it.
  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace pyplex::server
