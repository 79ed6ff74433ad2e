#include "server/pools/interpreter_pools.h"

#include <algorithm>
#include <utility>

#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// A shared pool waits this long for its next model, such as a retry of one that failed to load.
constexpr std::chrono::seconds kSharedPoolsWait{30};

}  // namespace

PoolUse InterpreterPools::getShared(const std::string& python) {
  const std::string& name = python.empty() ? options_.pool.python : python;
  const auto known = [&]() -> PoolUse {
    const std::lock_guard lock(mutex_);
    const auto executable = executables_.find(name);
    if (executable == executables_.end()) return nullptr;
    for (Entry& entry : entries_) {
      if (entry.isShared && entry.pool->python() == executable->second) return use(entry);
    }
    return nullptr;
  };
  if (PoolUse pool = known()) return pool;
  const std::lock_guard starting(startMutex_);
  if (PoolUse pool = known()) return pool;
  {
    const std::string executable = resolvePython(name);
    const std::lock_guard lock(mutex_);
    executables_[name] = executable;
  }
  PoolUse pool = known();
  return pool ? pool : start(name, PoolUsers::AnyModel);
}

PoolUse InterpreterPools::startOwn(const std::string& python, PoolUsers users) {
  return start(python.empty() ? options_.pool.python : python, users);
}

PoolUse InterpreterPools::start(const std::string& python, PoolUsers users) {
  const Clock::time_point begun = Clock::now();
  auto pool = std::make_shared<InterpreterPool>(options_, python, users, hasLostInterpreter_);
  const InterpreterOptions& inForce = pool->manager().options();
  log(LogLevel::Info, "interpreters_started",
      {{"python", inForce.python},
       {"pool", pool->number()},
       {"interpreters", static_cast<std::int64_t>(inForce.interpreters)},
       {"sessions", static_cast<std::int64_t>(inForce.sessionsPerInterpreter)},
       {"compute_threads", static_cast<std::int64_t>(inForce.computeThreads)},
       {"seconds", secondsSince(begun)}});
  const std::lock_guard lock(mutex_);
  return use(entries_.emplace_back(Entry{std::move(pool), users == PoolUsers::AnyModel}));
}

PoolUse InterpreterPools::use(Entry& entry) {
  struct Use {
    Use(std::mutex& guard, Entry& used) : mutex(guard), entry(used) { ++entry.users; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      const std::lock_guard lock(mutex);
      --entry.users;
      entry.lastUsed = Clock::now();
    }
    std::mutex& mutex;
    Entry& entry;
  };
  return {std::make_shared<Use>(mutex_, entry), entry.pool.get()};
}

bool InterpreterPools::claim(const InterpreterPool& pool) {
  const std::lock_guard lock(mutex_);
  Entry& entry = *std::find_if(entries_.begin(), entries_.end(),
                               [&](const Entry& each) { return each.pool.get() == &pool; });
  if (entry.users == 1) entry.isShared = false;
  return entry.users == 1;
}

void InterpreterPools::keepApart(const std::string& model) {
  const std::lock_guard lock(mutex_);
  keptApart_.insert(model);
}

bool InterpreterPools::isKeptApart(const std::string& model) const {
  const std::lock_guard lock(mutex_);
  return keptApart_.contains(model);
}

std::vector<std::shared_ptr<const InterpreterPool>> InterpreterPools::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const InterpreterPool>> pools;
  for (const Entry& entry : entries_) pools.push_back(entry.pool);
  return pools;
}

std::map<std::string, PoolStats> InterpreterPools::stats() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, PoolStats> sums = endedTotals_;
  for (const Entry& entry : entries_) sums[entry.pool->python()] += entry.pool->stats();
  return sums;
}

void InterpreterPools::tick() {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [this](Entry& entry) {
    if (entry.users != 0) return false;
    if (entry.isShared && Clock::now() - entry.lastUsed < kSharedPoolsWait) return false;
    PoolStats last = entry.pool->stats();
    last.idle = last.busy = last.stuck = last.requests = 0;
    endedTotals_[entry.pool->python()] += last;
    ender_.post([this, pool = std::move(entry.pool)] { end(pool); });
    return true;
  });
}

void InterpreterPools::end(const std::shared_ptr<InterpreterPool>& pool) {
  if (pool->shutDown())
    return log(LogLevel::Info, "interpreters_ended", {{"python", pool->python()}});
  log(LogLevel::Warning, "interpreters_still_busy",
      {{"python", pool->python()},
       {"message",
        "no model uses them, but they keep their memory until a stuck call, or a "
        "thread that is not a daemon, has ended"}});
  const std::lock_guard lock(mutex_);
  stillBusy_.push_back(pool);
}

bool InterpreterPools::shutDown() {
  bool hasEnded = true;
  for (const auto& pool : all()) hasEnded &= pool->shutDown();
  hasEnded &= ender_.finish(base::fromNow(options_.pool.shutdownTimeout));
  const std::lock_guard lock(mutex_);
  return hasEnded && stillBusy_.empty();
}

}  // namespace pyplex::server
