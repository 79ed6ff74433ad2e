#include "server/models/registry.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "server/failure.h"
#include "server/support/log.h"
#include "server/support/text.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

constexpr std::string_view kUnloaded = "unloaded";

Refusal noSuchModel(std::string_view name) {
  return Refusal("there is no model " + inQuotes(name), Status::NotFound);
}

bool isReady(const Registry::Versions& versions) {
  return !versions.empty() && std::all_of(versions.begin(), versions.end(), [](const auto& model) {
    return model->environment().canServe();
  });
}

}  // namespace

Registry::Registry(const ServerOptions& options, Environments& environments, Metrics& metrics)
    : options_(options), environments_(environments), metrics_(metrics) {
  for (const auto& [name, source] : sources()) entries_[name].isExpected = true;
}

template <typename Change>
auto Registry::change(const std::string& name, Change apply) {
  const std::lock_guard lock(mutex_);
  return apply(entries_[name]);
}

std::map<std::string, ModelSource> Registry::sources() const {
  std::map<std::string, ModelSource> sources;
  if (!options_.repository.empty()) sources = scanRepository(options_.repository);
  for (const auto& [name, path] : options_.models) sources[name] = {{path}, {}};
  return sources;
}

std::shared_ptr<Model> Registry::find(std::string_view name, std::string_view version) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw noSuchModel(name);
  const Entry& entry = found->second;
  for (const auto& model : entry.versions) {
    if (version.empty() || model->files().version == version) return model;
  }
  const std::string subject = "model " + inQuotes(name);
  if (!entry.versions.empty()) {
    std::vector<std::string> versions;
    for (const auto& model : entry.versions) versions.push_back(model->files().version);
    throw Refusal(
        subject + " does not serve version " + inQuotes(version) + ", only " + listed(versions),
        Status::NotFound);
  }
  if (entry.isLoading || entry.reason.empty()) {
    throw Refusal(subject + " is still loading", Status::Unavailable);
  }
  if (entry.reason == kUnloaded) throw Refusal(subject + " has been unloaded", Status::NotFound);
  throw Refusal(subject + " did not load: " + entry.reason, Status::Unavailable);
}

Registry::Versions Registry::versionsOf(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? Versions() : found->second.versions;
}

std::map<std::string, bool> Registry::readiness() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, bool> readiness;
  for (const auto& [name, entry] : entries_) {
    if (entry.isExpected) readiness[name] = isReady(entry.versions);
  }
  return readiness;
}

bool Registry::isAnyReady() const {
  const std::lock_guard lock(mutex_);
  return std::any_of(entries_.begin(), entries_.end(),
                     [](const auto& named) { return isReady(named.second.versions); });
}

std::vector<Registry::IndexEntry> Registry::index() const {
  const std::map<std::string, ModelSource> onDisk = sources();
  std::unique_lock lock(mutex_);
  auto entries = entries_;
  lock.unlock();
  for (const auto& [name, source] : onDisk) {
    if (!entries.contains(name)) entries[name].reason = kUnloaded;
  }

  std::vector<IndexEntry> index;
  for (const auto& [name, entry] : entries) {
    for (const auto& model : entry.versions) {
      const bool canServe = model->environment().canServe();
      index.push_back({name, model->files().version, canServe ? "READY" : "UNAVAILABLE",
                       canServe ? "" : "every interpreter is stuck"});
    }
    const bool isLoading = entry.isLoading || (entry.versions.empty() && entry.reason.empty());
    if (isLoading) {
      index.push_back({name, "", "LOADING", ""});
    } else if (!entry.reason.empty() && (entry.isExpected || onDisk.contains(name))) {
      index.push_back(
          {name, entry.seen.empty() ? "" : entry.seen[0].version, "UNAVAILABLE", entry.reason});
    }
  }
  return index;
}

void Registry::load(const std::string& name) {
  if (const auto given = options_.models.find(name); given != options_.models.end()) {
    return load(name, {{given->second}, {}}, false);
  }
  // The name is only ever looked up among those on disk, and never becomes part of a path.
  const std::map<std::string, ModelSource> known = sources();
  forgetAllBut(known);
  const auto found = known.find(name);
  if (found == known.end()) throw noSuchModel(name);
  load(name, found->second, false);
}

// A model that neither serves nor has files must not keep the server unready, or keep its metrics.
void Registry::forgetAllBut(const std::map<std::string, ModelSource>& onDisk) {
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const auto& named) {
      return named.second.versions.empty() && !onDisk.contains(named.first);
    });
  }
  metrics_.dropUnused();
}

void Registry::refresh() {
  const std::map<std::string, ModelSource> onDisk = sources();
  forgetAllBut(onDisk);
  for (const auto& [name, source] : onDisk) {
    try {
      load(name, source, true);
    } catch (const Refusal&) {
      continue;  // It is in the log and in the index.
    }
  }
}

void Registry::load(const std::string& name, const ModelSource& source, bool onlyIfChanged) {
  const std::shared_ptr<ModelMetrics> metrics = metrics_.forModel(name);
  const Entry before = change(name, [&](Entry& entry) {
    entry.metrics = metrics;
    return entry;
  });
  std::vector<VersionFiles> found;
  try {
    found = findVersions(source);
  } catch (const std::exception& error) {
    if (onlyIfChanged && before.reason == error.what()) return;
    change(name, [](Entry& entry) { entry.seen.clear(); });
    fail(name, error);
  }
  if (onlyIfChanged && found == before.seen) return;
  change(name, [&](Entry& entry) {
    entry.seen = found;
    entry.isLoading = true;
  });

  Versions versions;
  try {
    versions = loadVersions(name, found, onlyIfChanged ? before.versions : Versions());
  } catch (const std::exception& error) {
    fail(name, error);
  }
  metrics->countLoad(true);
  change(name, [&](Entry& entry) { entry = {versions, true, false, {}, found, metrics}; });
}

Registry::Versions Registry::loadVersions(const std::string& name,
                                          const std::vector<VersionFiles>& found,
                                          const Versions& reusable) {
  const bool hasTraffic = isAnyReady();
  Versions versions;
  std::size_t wanted = 1;
  for (std::size_t i = 0; i < std::min(wanted, found.size()); ++i) {
    const VersionFiles& files = found[i];
    ModelConfig config = readConfig(files, options_.maxBodyBytes);
    if (i == 0) wanted = config.versions;
    const auto same = std::find_if(reusable.begin(), reusable.end(),
                                   [&](const auto& model) { return model->files() == files; });
    if (same != reusable.end()) {
      versions.push_back(*same);
      continue;
    }
    Environment& environment = environments_.get(config.python);
    const Clock::time_point start = Clock::now();
    versions.push_back(std::make_shared<Model>(name, files, std::move(config), options_,
                                               environment, metrics_.forModel(name), hasTraffic));
    log(LogLevel::Info, "model_loaded",
        {{"model", name},
         {"version", files.version},
         {"path", files.model},
         {"config", files.config},
         {"seconds", secondsSince(start)}});
  }
  return versions;
}

void Registry::fail(const std::string& name, const std::exception& error) {
  const Failure failure = describeFailure(error);
  log(LogLevel::Error, "load_failed",
      {{"model", name}, {"error", failure.message}, {"traceback", failure.traceback}});
  metrics_.forModel(name)->countLoad(false);
  change(name, [&](Entry& entry) {
    entry.isLoading = false;
    entry.reason = failure.message;
  });
  throw Refusal("cannot load model " + inQuotes(name) + ": " + failure.message);
}

void Registry::unload(const std::string& name) {
  Versions dropped;
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) throw noSuchModel(name);
    dropped.swap(found->second.versions);
    found->second.isExpected = false;
    found->second.reason = kUnloaded;
  }
  log(LogLevel::Info, "model_unloaded", {{"model", name}});
}

}  // namespace pyplex::server
