#include "server/pools/interpreter_pool.h"

#include <algorithm>
#include <cstdint>

#include "base/clock.h"
#include "server/errors.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {

InterpreterPool::InterpreterPool(const ServerOptions& options, const std::string& python,
                                 PoolUsers users, std::atomic<bool>& hasLostInterpreter)
    : options_(options), manager_(managerOptions(python, users, hasLostInterpreter)) {}

InterpreterOptions InterpreterPool::managerOptions(const std::string& python, PoolUsers users,
                                                   std::atomic<bool>& hasLostInterpreter) {
  InterpreterOptions pool = options_.pool;
  pool.python = python;
  if (users == PoolUsers::OneTrial) {
    pool.computeThreads = std::max<std::size_t>(pool.computeThreads, 1);
    pool.interpreters = pool.sessionsPerInterpreter = 1;
  }
  pool.imports.emplace_back("torch");
  // admit() is the bound, since it also counts the requests that wait to be parsed.
  pool.maxQueuedCalls = SIZE_MAX;
  // Otherwise the network thread would lose its core for each short call.
  pool.wakeUpPreemption = false;
  pool.logLevel = options_.logLevel;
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
  pool.crashes = {
      options_.onCrash != OnCrash::Exit,
      options_.onCrash == OnCrash::Replace ? options_.maxCrashes : 0,
      [&hasLostInterpreter](std::size_t index, const std::string& cause, bool willBeReplaced) {
        log(LogLevel::Error, "interpreter_crashed",
            {{"interpreter", static_cast<std::int64_t>(index)},
             {"cause", cause},
             {"action", willBeReplaced ? "replace" : "drain"}});
        if (!willBeReplaced) hasLostInterpreter = true;
      }};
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
  const std::size_t running = options_.sessions();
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

PoolStats InterpreterPool::stats() const {
  const ManagerStats now = manager_.stats();
  return {now.interpreters - std::min(now.busy, now.interpreters),
          now.busy - std::min(now.stuck, now.busy),
          now.stuck,
          admitted_,
          now.replacements,
          now.crashes,
          now.compiledCalls,
          now.eagerFallbacks};
}

bool InterpreterPool::shutDown() const {
  // A stuck call may never end.
  constexpr std::chrono::milliseconds kBriefly{1000};
  const bool isStuck = manager_.stats().stuck > 0;
  return manager_.shutdown(base::fromNow(isStuck ? kBriefly : options_.pool.shutdownTimeout));
}

}  // namespace pyplex::server
