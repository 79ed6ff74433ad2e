// Which pools of interpreters there are.
//
// Models that ask for the same Python share a pool, unless one needs interpreters of its own. A
// pool starts when a model first needs it, and ends once none uses it.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/task_queue.h"
#include "server/pools/interpreter_pool.h"

namespace pyplex::server {

/// Keeps a pool from ending.
using PoolUse = std::shared_ptr<InterpreterPool>;

/// Any thread may call it. It must outlive each PoolUse.
class InterpreterPools {
 public:
  explicit InterpreterPools(const ServerOptions& options) : options_(options) {}

  /// An empty `python` is the default. These two throw StartError.
  PoolUse getShared(const std::string& python);
  PoolUse startOwn(const std::string& python, PoolUsers users = PoolUsers::OneModel);
  /// Makes a shared pool the caller's own. Returns false if it has another user.
  bool claim(const InterpreterPool& pool);

  bool haveSeveralSessions() const noexcept { return options_.pool.sessionsPerInterpreter > 1; }

  /// From now on, each version of the model should get a pool of its own.
  void keepApart(const std::string& model);
  bool isKeptApart(const std::string& model) const;

  /// For looking at them. One of them may end meanwhile.
  std::vector<std::shared_ptr<const InterpreterPool>> all() const;
  /// By Python. The counters include the pools that have ended.
  std::map<std::string, PoolStats> stats() const;
  /// Whether an interpreter has crashed that nothing will replace.
  bool hasLostInterpreter() const noexcept { return hasLostInterpreter_; }

  /// Starts to end the pools that are not in use. It never waits. Call it often.
  void tick();
  /// Ends them all. Returns false if one is still busy after its time.
  bool shutDown();

 private:
  struct Entry {
    std::shared_ptr<InterpreterPool> pool;
    bool isShared;
    std::size_t users = 0;
    Clock::time_point lastUsed{};
  };

  PoolUse start(const std::string& python, PoolUsers users);
  /// Needs the mutex.
  PoolUse use(Entry& entry);
  void end(const std::shared_ptr<InterpreterPool>& pool);

  const ServerOptions& options_;
  std::atomic<bool> hasLostInterpreter_{false};
  /// Held while a shared pool starts, so that two models do not both start it.
  std::mutex startMutex_;
  /// Guards the members up to ender_.
  mutable std::mutex mutex_;
  /// The executable for each name of a Python, so that a reload need not ask again.
  std::map<std::string, std::string> executables_;
  std::list<Entry> entries_;
  std::set<std::string> keptApart_;
  std::map<std::string, PoolStats> endedTotals_;
  /// Those that did not end in time. Their threads may still use them.
  std::vector<std::shared_ptr<InterpreterPool>> stillBusy_;
  base::TaskThreads ender_;
};

}  // namespace pyplex::server
