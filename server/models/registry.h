#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/models/model.h"

namespace pyplex::server {

/// The models being served. Any thread may read it, and one at a time may change it.
class Registry {
 public:
  /// The highest first.
  using Versions = std::vector<std::shared_ptr<Model>>;

  /// A line of the repository extension's index.
  struct IndexEntry {
    std::string name;
    std::string version;
    std::string_view state;
    std::string reason;
  };

  /// Finds the models, and loads none yet. Throws Error if it cannot read the repository.
  Registry(const ServerOptions& options, Environments& environments, Metrics& metrics);

  /// An empty version means the highest. Throws Refusal.
  std::shared_ptr<Model> find(std::string_view name, std::string_view version) const;
  Versions versionsOf(std::string_view name) const;
  /// Whether each model can serve, of those that were there at the start or have served since.
  std::map<std::string, bool> readiness() const;
  /// It reads the disk.
  std::vector<IndexEntry> index() const;

  /// Reads a model's files again. Its new versions replace the old ones once they are all warm.
  /// Throws Refusal, and then the old ones go on.
  void load(const std::string& name);
  /// Requests that have begun still finish. Throws Refusal.
  void unload(const std::string& name);
  /// Loads the models whose files are new or have changed. Failures go to the log.
  void refresh();

 private:
  struct Entry {
    Versions versions;
    /// Whether the server is unready without it.
    bool isExpected = false;
    bool isLoading = false;
    /// Why the last load failed, or "unloaded".
    std::string reason;
    /// What the last load found, so that refresh() tries each state of the files once.
    std::vector<VersionFiles> seen;
    /// From the first load on.
    std::shared_ptr<ModelMetrics> metrics;
  };

  std::map<std::string, ModelSource> sources() const;
  void forgetAllBut(const std::map<std::string, ModelSource>& onDisk);
  bool isAnyReady() const;
  void load(const std::string& name, const ModelSource& source, bool onlyIfChanged);
  Versions loadVersions(const std::string& name, const std::vector<VersionFiles>& found,
                        const Versions& reusable);
  [[noreturn]] void fail(const std::string& name, const std::exception& error);
  template <typename Change>
  auto change(const std::string& name, Change apply);

  const ServerOptions& options_;
  Environments& environments_;
  Metrics& metrics_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace pyplex::server
