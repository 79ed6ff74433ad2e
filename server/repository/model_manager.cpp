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

/// Loaders beyond one for each interpreter. They read files while the others hold interpreters.
constexpr std::size_t kSpareLoaders = 8;
constexpr std::size_t kMaxWaitersPerModel = 256;

RequestError noSuchModel(std::string_view name) {
  return RequestError("there is no model " + base::inQuotes(name), ErrorKind::NotFound);
}

bool isReady(const ModelManager::Versions& versions) {
  return !versions.empty() && std::all_of(versions.begin(), versions.end(), [](const auto& model) {
    return model->pool().canServe();
  });
}

RequestError cannotLoad(std::string_view name, const std::string& cause) {
  return RequestError("cannot load model " + base::inQuotes(name) + ": " + cause);
}

RequestError unloadedMeanwhile(std::string_view name) {
  return cannotLoad(name, "it was unloaded meanwhile");
}

/// Adds a line for each version that serves or has failed.
void listVersions(const std::string& name, const Versions& versions,
                  std::vector<LoadFailure> failures, std::vector<ModelManager::IndexEntry>& index) {
  for (const auto& model : versions) {
    ModelManager::IndexEntry line{name, model->files().version, ModelState::Ready};
    for (const LoadFailure& failure : failures) {
      if (!failure.version.empty() && failure.version != line.version) continue;
      line.reason = "its latest reload failed: " + failure.cause.message;
    }
    if (!model->pool().canServe()) {
      line.state = ModelState::Failed;
      line.reason = "every interpreter is stuck";
    }
    std::erase_if(failures, [&](const auto& failure) { return failure.version == line.version; });
    index.push_back(std::move(line));
  }
  for (const LoadFailure& failure : failures) {
    if (failure.version.empty() && !versions.empty()) continue;
    index.push_back({name, failure.version, ModelState::Failed, failure.cause.message});
  }
}

}  // namespace

ModelManager::ModelManager(const ServerOptions& options, InterpreterPools& pools, Metrics& metrics)
    : options_(options),
      metrics_(metrics),
      services_{options, pools, metrics, disposer_.queue()},
      loaders_(options.pool.interpreters + kSpareLoaders) {
  for (const auto& [name, path] : options.models) entries_[name].isExpected = true;
  if (!options.awaitsFiles) findAtStart();
}

void ModelManager::findAtStart() {
  sourcesAtStart_ = sources();
  const std::lock_guard lock(mutex_);
  for (const auto& [name, source] : sourcesAtStart_) entries_[name].isExpected = true;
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
      throw RequestError(subject + " did not load: " + entry.failures.at(0).cause.message,
                         ErrorKind::Unavailable);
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

std::map<std::string, bool> ModelManager::failedLoads() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, bool> failed;
  for (const auto& [name, entry] : entries_) {
    if (entry.metrics) failed[name] = !entry.failures.empty();
  }
  return failed;
}

std::vector<Snapshot::Version> ModelManager::snapshotVersions() const {
  const std::lock_guard lock(mutex_);
  std::vector<Snapshot::Version> versions;
  for (const auto& [name, entry] : entries_) {
    for (const auto& model : entry.versions) versions.push_back(model->snapshot());
  }
  return versions;
}

std::vector<ModelManager::IndexEntry> ModelManager::index() const {
  const std::map<std::string, ModelSource> onDisk = sources();
  std::vector<IndexEntry> index;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, source] : onDisk) {
    if (!entries_.contains(name)) index.push_back({name, "", ModelState::Unloaded, "unloaded"});
  }
  for (const auto& [name, entry] : entries_) {
    if (entry.versions.empty() && !entry.isExpected && !onDisk.contains(name)) continue;
    listVersions(name, entry.versions, entry.failures, index);
    if (entry.state == ModelState::Loading) index.push_back({name, "", entry.state});
    if (entry.state == ModelState::Unloaded) {
      index.push_back({name, entry.schedule.highestVersion(), entry.state, "unloaded"});
    }
  }
  std::stable_sort(index.begin(), index.end(),
                   [](const IndexEntry& a, const IndexEntry& b) { return a.name < b.name; });
  return index;
}

void ModelManager::loadAtStart(const Done& done) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, source] : sourcesAtStart_) enqueue(name, Trigger::Signal, source, done);
}

void ModelManager::load(const std::string& name, Done done) {
  ModelSource source;
  if (const auto given = options_.models.find(name); given != options_.models.end()) {
    source.paths = {given->second};
  } else {
    // The name is only ever looked up among those on disk, and never becomes part of a path.
    const std::map<std::string, ModelSource> known = rescan();
    const auto found = known.find(name);
    if (found == known.end()) throw noSuchModel(name);
    source = found->second;
  }
  const std::lock_guard lock(mutex_);
  enqueue(name, Trigger::Request, source, std::move(done));
}

void ModelManager::unload(const std::string& name) {
  // Declared first, so that the models are destroyed after the lock is released.
  Versions dropped;
  std::optional<PendingLoad> pending;
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) throw noSuchModel(name);
    Entry& entry = found->second;
    dropped.swap(entry.versions);
    pending.swap(entry.pending);
    entry.isExpected = false;
    entry.isCancelled = true;
    entry.state = ModelState::Unloaded;
    entry.failures.clear();
    entry.schedule.cancel();
  }
  log(LogLevel::Info, "model_unloaded", {{"model", name}});
  if (!pending) return;
  for (const Done& done : pending->waiters)
    done(name, std::make_exception_ptr(unloadedMeanwhile(name)));
}

void ModelManager::refresh() {
  const std::lock_guard lock(mutex_);
  wantsRefresh_ = true;
  nextScan_ = {};
}

void ModelManager::tick() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  if (isScanning_) return;
  const bool polls = options_.pollInterval > 0 && secondsSince(lastPoll_) >= options_.pollInterval;
  const bool isAnyDue = std::any_of(entries_.begin(), entries_.end(), [&](const auto& named) {
    return !named.second.hasWorker && named.second.schedule.isDue(now);
  });
  if (!polls && (now < nextScan_ || !(wantsRefresh_ || isAnyDue))) return;
  if (polls) lastPoll_ = now;
  const Trigger trigger = wantsRefresh_ ? Trigger::Signal : Trigger::Timer;
  const bool onlyDue = !polls && !wantsRefresh_;
  isScanning_ = loaders_.post([this, trigger, onlyDue] { scan(trigger, onlyDue); });
  wantsRefresh_ = false;
}

bool ModelManager::stopLoading(Clock::time_point deadline) {
  loaders_.queue()->close();
  loaders_.queue()->clear();
  {
    const std::lock_guard lock(mutex_);
    for (auto& [name, entry] : entries_) entry.pending.reset();
  }
  return loaders_.finish(deadline);
}

std::map<std::string, ModelSource> ModelManager::rescan() {
  std::map<std::string, ModelSource> onDisk = sources();
  {
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto named = next++;
      Entry& entry = named->second;
      if (entry.hasWorker || onDisk.contains(named->first)) continue;
      // There is nothing left to retry.
      entry.schedule = {};
      entry.failures.clear();
      entry.state = ModelState::Ready;
      if (entry.versions.empty()) entries_.erase(named);
    }
  }
  metrics_.dropUnused();
  return onDisk;
}

void ModelManager::scan(Trigger trigger, bool onlyDue) {
  try {
    const std::map<std::string, ModelSource> onDisk = rescan();
    const Clock::time_point now = Clock::now();
    const std::lock_guard lock(mutex_);
    for (const auto& [name, source] : onDisk) {
      const auto known = entries_.find(name);
      if (onlyDue && (known == entries_.end() || !known->second.schedule.isDue(now))) continue;
      enqueue(name, trigger, source);
    }
    scanFailures_ = 0;
    nextScan_ = {};
    isScanning_ = false;
  } catch (const std::exception& error) {
    log(LogLevel::Error, "scan_failed", {{"error", error.what()}});
    const std::lock_guard lock(mutex_);
    wantsRefresh_ = wantsRefresh_ || trigger == Trigger::Signal;
    nextScan_ = Clock::now() + backOff(++scanFailures_);
    isScanning_ = false;
  }
}

void ModelManager::enqueue(const std::string& name, Trigger trigger, const ModelSource& source,
                           Done done) {
  Entry& entry = entries_[name];
  if (!entry.pending) entry.pending = PendingLoad{trigger, source};
  PendingLoad& pending = *entry.pending;
  if (done && pending.waiters.size() >= kMaxWaitersPerModel) {
    throw RequestError("too many loads are waiting. Try again later", ErrorKind::Unavailable);
  }
  pending.trigger = std::max(pending.trigger, trigger);
  pending.source = source;
  if (!entry.hasWorker) entry.hasWorker = loaders_.post([this, name] { work(name); });
  if (done) pending.waiters.push_back(std::move(done));
}

void ModelManager::work(const std::string& name) {
  for (;;) {
    std::optional<PendingLoad> load;
    {
      const std::lock_guard lock(mutex_);
      Entry& entry = entries_.at(name);
      load.swap(entry.pending);
      entry.isCancelled = false;
      entry.hasWorker = load.has_value();
      if (!load) return;
    }
    std::exception_ptr error;
    try {
      run(name, *load);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    for (const Done& done : load->waiters) loggingExceptions([&] { done(name, error); })();
  }
}

std::optional<RolloutPlan> ModelManager::plan(const std::string& name, Trigger trigger,
                                              ModelFiles files) {
  const std::shared_ptr<ModelMetrics> metrics = metrics_.forModel(name);
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.at(name);
  if (entry.isCancelled) throw unloadedMeanwhile(name);
  entry.metrics = metrics;
  if (!entry.schedule.shouldLoad(trigger, files, fromSeconds(options_.settleTime))) return {};
  const int attempt = entry.schedule.attempt();
  // A retry leaves the failure on show until it has succeeded.
  if (attempt == 1) {
    entry.state = ModelState::Loading;
    entry.failures.clear();
  }
  return RolloutPlan{.name = name,
                     .files = std::move(files),
                     .serving = entry.versions,
                     .reloadsUnchanged = trigger == Trigger::Request,
                     .isRolling = entries_.size() > 1 || !entry.versions.empty(),
                     .attempt = attempt};
}

void ModelManager::run(const std::string& name, const PendingLoad& load) {
  const std::optional<RolloutPlan> planned = plan(name, load.trigger, findFiles(load.source));
  if (!planned) return;
  RolloutResult result = rollOut(*planned, services_);
  const std::vector<LoadFailure>& failures = result.failures;

  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.at(name);
  if (entry.isCancelled) throw unloadedMeanwhile(name);
  if (failures.empty() || planned->attempt == 1) entry.metrics->countLoad(failures.empty());
  entry.failures = failures;
  entry.state = failures.empty() ? ModelState::Ready : ModelState::Failed;
  entry.versions.swap(result.versions);
  entry.isExpected = entry.isExpected || !entry.versions.empty();
  if (failures.empty()) return entry.schedule.succeeded();
  entry.schedule.failed(std::any_of(failures.begin(), failures.end(), [](const auto& failure) {
    return failure.cause.kind == ErrorKind::DeadlineExceeded || failure.cause.isCrash;
  }));
  throw cannotLoad(name, failures[0].cause.message);
}

}  // namespace pyplex::server
