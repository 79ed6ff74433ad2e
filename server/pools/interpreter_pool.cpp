#include "server/pools/interpreter_pool.h"

#include <algorithm>
#include <cstdint>

#include "server/errors.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {

InterpreterPool::InterpreterPool(const ServerOptions& options, const std::string& python)
    : options_(options), manager_(managerOptions(python)) {}

InterpreterOptions InterpreterPool::managerOptions(const std::string& python) {
  InterpreterOptions pool = options_.pool;
  pool.python = python;
  pool.imports.emplace_back("torch");
  // admit() is the bound, since it also counts the requests that wait to be parsed.
  pool.maxQueuedCalls = SIZE_MAX;
  pool.logLevel = std::max(options_.logLevel, LogLevel::Warning);
  pool.logger = [](const LogRecord& record) {
    log(record.level, "python_log",
        {{"logger", record.logger},
         {"interpreter", static_cast<std::int64_t>(record.interpreter)},
         {"message", record.message}});
  };
  pool.replacement = {
      options_.maxReplacements,
      std::chrono::ceil<std::chrono::milliseconds>(fromSeconds(options_.replaceAfter)),
      [this](std::size_t index, const std::exception_ptr& error) { logReplacement(index, error); }};
  return pool;
}

void InterpreterPool::logReplacement(std::size_t index, const std::exception_ptr& error) const try {
  if (error) std::rethrow_exception(error);
  const std::size_t left = manager_.stats().replacementsLeft;
  log(LogLevel::Warning, "interpreter_replaced",
      {{"python", python()},
       {"interpreter", static_cast<std::int64_t>(index)},
       {"replacements_left", static_cast<std::int64_t>(left)}});
} catch (const std::exception& cause) {
  log(LogLevel::Error, "replacement_failed", {{"python", python()}, {"error", cause.what()}});
}

InterpreterPool::Admission InterpreterPool::admit(std::atomic<std::size_t>& ofModel) {
  const std::size_t ahead = admitted_++;
  const std::size_t ownAhead = ofModel++;
  Admission admission(this, {&ofModel});
  const std::size_t running = options_.pool.interpreters;
  // Another model cannot shut this one out by filling the queue.
  if (ownAhead < running && options_.maxQueue > 0) return admission;
  if (ahead < running || ahead - running < options_.maxQueue) return admission;
  throw RequestError("the queue is full: " + std::to_string(options_.maxQueue) +
                         " requests are waiting (--max-queue). Try again later",
                     ErrorKind::Unavailable);
}

bool InterpreterPool::canServe() const {
  const std::vector<Interpreter> interpreters = manager_.allInstances();
  return std::any_of(interpreters.begin(), interpreters.end(),
                     [](const Interpreter& interpreter) { return !interpreter.isStuck(); });
}

bool InterpreterPool::isLost() const {
  // Read before canServe(), so that the last replacement, if it ends in between, shows there.
  const ManagerStats stats = manager_.stats();
  const bool expectsReplacement = stats.replacingSince
                                      ? secondsSince(*stats.replacingSince) <= options_.loadTimeout
                                      : stats.replacementsLeft > 0;
  return !expectsReplacement && !canServe();
}

InterpreterPool& InterpreterPools::get(const std::string& python) {
  const std::string& name = python.empty() ? options_.pool.python : python;
  const auto known = [&] {
    const std::lock_guard lock(mutex_);
    return byName_.contains(name) ? byName_[name] : nullptr;
  };
  if (InterpreterPool* pool = known()) return *pool;
  const std::lock_guard starting(startMutex_);
  if (InterpreterPool* pool = known()) return *pool;

  const Clock::time_point start = Clock::now();
  const std::string executable = resolvePython(name);
  for (InterpreterPool* pool : all()) {
    const std::lock_guard lock(mutex_);
    if (pool->python() == executable) return *(byName_[name] = pool);
  }
  auto started = std::make_unique<InterpreterPool>(options_, name);
  const InterpreterOptions& inForce = started->manager().options();
  log(LogLevel::Info, "interpreters_started",
      {{"python", inForce.python},
       {"interpreters", static_cast<std::int64_t>(inForce.interpreters)},
       {"compute_threads", static_cast<std::int64_t>(inForce.computeThreads)},
       {"seconds", secondsSince(start)}});
  const std::lock_guard lock(mutex_);
  return *(byName_[name] = pools_.emplace_back(std::move(started)).get());
}

std::vector<InterpreterPool*> InterpreterPools::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<InterpreterPool*> all;
  for (const auto& pool : pools_) all.push_back(pool.get());
  return all;
}

}  // namespace pyplex::server
