#include "server/repository/model_manager.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "server/errors.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

RequestError noSuchModel(std::string_view name) {
  return RequestError("there is no model " + base::inQuotes(name), ErrorKind::NotFound);
}

bool isReady(const ModelManager::Versions& versions) {
  return !versions.empty() && std::all_of(versions.begin(), versions.end(), [](const auto& model) {
    return model->pool().canServe();
  });
}

}  // namespace

ModelManager::ModelManager(const ServerOptions& options, InterpreterPools& pools, Metrics& metrics)
    : options_(options), pools_(pools), metrics_(metrics) {
  for (const auto& [name, source] : sources()) entries_[name].isExpected = true;
}

template <typename Change>
auto ModelManager::change(const std::string& name, Change apply) {
  const std::lock_guard lock(mutex_);
  return apply(entries_[name]);
}

std::map<std::string, ModelSource> ModelManager::sources() const {
  std::map<std::string, ModelSource> sources;
  if (!options_.repository.empty()) sources = scanRepository(options_.repository);
  for (const auto& [name, path] : options_.models) sources[name] = {{path}, {}};
  return sources;
}

std::shared_ptr<Model> ModelManager::find(std::string_view name, std::string_view version) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw noSuchModel(name);
  const Entry& entry = found->second;
  for (const auto& model : entry.versions) {
    if (version.empty() || model->files().version == version) return model;
  }
  const std::string subject = "model " + base::inQuotes(name);
  if (!entry.versions.empty()) {
    std::vector<std::string> versions;
    for (const auto& model : entry.versions) versions.push_back(model->files().version);
    throw RequestError(subject + " does not serve version " + base::inQuotes(version) + ", only " +
                           base::listed(versions),
                       ErrorKind::NotFound);
  }
  switch (entry.state) {
    case ModelState::Unloaded:
      throw RequestError(subject + " has been unloaded", ErrorKind::NotFound);
    case ModelState::Failed:
      throw RequestError(subject + " did not load: " + entry.failure, ErrorKind::Unavailable);
    case ModelState::Loading:
    case ModelState::Ready:
      break;
  }
  throw RequestError(subject + " is still loading", ErrorKind::Unavailable);
}

ModelManager::Versions ModelManager::versionsOf(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? Versions() : found->second.versions;
}

std::map<std::string, bool> ModelManager::readiness() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, bool> readiness;
  for (const auto& [name, entry] : entries_) {
    if (entry.isExpected) readiness[name] = isReady(entry.versions);
  }
  return readiness;
}

bool ModelManager::isAnyReady() const {
  const std::lock_guard lock(mutex_);
  return std::any_of(entries_.begin(), entries_.end(),
                     [](const auto& named) { return isReady(named.second.versions); });
}

std::vector<ModelManager::IndexEntry> ModelManager::index() const {
  const std::map<std::string, ModelSource> onDisk = sources();
  std::unique_lock lock(mutex_);
  auto entries = entries_;
  lock.unlock();
  for (const auto& [name, source] : onDisk) {
    entries.try_emplace(name, Entry{ModelState::Unloaded});
  }

  std::vector<IndexEntry> index;
  for (const auto& [name, entry] : entries) {
    for (const auto& model : entry.versions) {
      const bool canServe = model->pool().canServe();
      index.push_back({name, model->files().version,
                       canServe ? ModelState::Ready : ModelState::Failed,
                       canServe ? "" : "every interpreter is stuck"});
    }
    if (entry.state == ModelState::Loading) {
      index.push_back({name, "", entry.state});
    } else if (entry.state != ModelState::Ready && (entry.isExpected || onDisk.contains(name))) {
      index.push_back({name, entry.seen.empty() ? "" : entry.seen[0].version, entry.state,
                       entry.state == ModelState::Failed ? entry.failure : "unloaded"});
    }
  }
  return index;
}

void ModelManager::load(const std::string& name) {
  if (const auto given = options_.models.find(name); given != options_.models.end()) {
    return load(name, {{given->second}, {}}, false);
  }
  // The name is only ever looked up among those on disk, and never becomes part of a path.
  const std::map<std::string, ModelSource> known = rescan();
  const auto found = known.find(name);
  if (found == known.end()) throw noSuchModel(name);
  load(name, found->second, false);
}

std::map<std::string, ModelSource> ModelManager::rescan() {
  std::map<std::string, ModelSource> onDisk = sources();
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const auto& named) {
      return named.second.versions.empty() && !onDisk.contains(named.first);
    });
  }
  metrics_.dropUnused();
  return onDisk;
}

void ModelManager::refresh() {
  for (const auto& [name, source] : rescan()) {
    try {
      load(name, source, true);
    } catch (const RequestError&) {
      continue;  // The failure is in the log and in the index.
    }
  }
}

void ModelManager::load(const std::string& name, const ModelSource& source, bool onlyIfChanged) {
  const std::shared_ptr<ModelMetrics> metrics = metrics_.forModel(name);
  const Entry before = change(name, [&](Entry& entry) {
    entry.metrics = metrics;
    return entry;
  });
  std::vector<VersionFiles> found;
  try {
    found = findVersions(source);
  } catch (const std::exception& error) {
    const bool isRepeat = before.state == ModelState::Failed && before.failure == error.what();
    if (onlyIfChanged && isRepeat) return;
    change(name, [](Entry& entry) { entry.seen.clear(); });
    fail(name, error);
  }
  if (onlyIfChanged && found == before.seen) return;
  change(name, [&](Entry& entry) {
    entry.seen = found;
    entry.state = ModelState::Loading;
  });

  Versions versions;
  try {
    versions = loadVersions(name, found, onlyIfChanged ? before.versions : Versions());
  } catch (const std::exception& error) {
    fail(name, error);
  }
  metrics->countLoad(true);
  change(name,
         [&](Entry& entry) { entry = {ModelState::Ready, versions, true, {}, found, metrics}; });
}

ModelManager::Versions ModelManager::loadVersions(const std::string& name,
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
    InterpreterPool& pool = pools_.get(config.python);
    const Clock::time_point start = Clock::now();
    versions.push_back(std::make_shared<Model>(name, files, std::move(config), options_, pool,
                                               metrics_.forModel(name), hasTraffic));
    log(LogLevel::Info, "model_loaded",
        {{"model", name},
         {"version", files.version},
         {"path", files.model},
         {"config", files.config},
         {"seconds", secondsSince(start)}});
  }
  return versions;
}

void ModelManager::fail(const std::string& name, const std::exception& error) {
  const Failure failure = describeFailure(error);
  log(LogLevel::Error, "load_failed",
      {{"model", name}, {"error", failure.message}, {"traceback", failure.traceback}});
  metrics_.forModel(name)->countLoad(false);
  change(name, [&](Entry& entry) {
    entry.state = ModelState::Failed;
    entry.failure = failure.message;
  });
  throw RequestError("cannot load model " + base::inQuotes(name) + ": " + failure.message);
}

void ModelManager::unload(const std::string& name) {
  // Declared first, so that the models are destroyed after the lock is released.
  Versions dropped;
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) throw noSuchModel(name);
    dropped.swap(found->second.versions);
    found->second.isExpected = false;
    found->second.state = ModelState::Unloaded;
  }
  log(LogLevel::Info, "model_unloaded", {{"model", name}});
}

}  // namespace pyplex::server
