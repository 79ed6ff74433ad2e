#include "server/models/environment.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <cstdint>

#include "server/support/log.h"
#include "server/support/refusal.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};
constexpr EmbeddedFile kServingModule[] = {
#include "serving_module.inc"
};

InterpreterOptions poolOptions(const ServerOptions& options, const std::string& python) {
  InterpreterOptions pool = options.pool;
  if (!python.empty()) pool.python = python;
  pool.imports.emplace_back("torch");
  // Admission is the bound. It also counts requests that wait in a batch or for their parsing.
  pool.maxQueuedCalls = SIZE_MAX;
  pool.logLevel = std::max(options.logLevel, LogLevel::Warning);
  pool.logger = [](const LogRecord& record) {
    log(record.level, "python_log",
        {{"logger", record.logger},
         {"interpreter", static_cast<std::int64_t>(record.interpreter)},
         {"message", record.message}});
  };
  return pool;
}

}  // namespace

Environment::Environment(const ServerOptions& options, const std::string& python)
    : options_(options), manager_(poolOptions(options, python)) {
  manager_.registerModuleSource("_pyplex_serving", std::string(kServingModule[0].text));
}

Environment::Admission Environment::admit() {
  const std::size_t ahead = admitted_++;
  Admission admission(this);
  const std::size_t running = options_.pool.interpreters;
  if (ahead < running || ahead - running < options_.maxQueue) return admission;
  throw Refusal("the queue is full: " + std::to_string(options_.maxQueue) +
                    " requests are waiting (--max-queue). Try again later",
                Status::Unavailable);
}

bool Environment::canServe() const {
  const std::vector<Interpreter> interpreters = manager_.allInstances();
  return std::any_of(interpreters.begin(), interpreters.end(),
                     [](const Interpreter& interpreter) { return !interpreter.isStuck(); });
}

bool Environment::canReplace() const {
  return replacements_ < options_.maxReplacements || replacementDue_.load() != kNever;
}

bool Environment::isReplacementOverdue() const { return Clock::now() > replacementDue_.load(); }

void Environment::replaceStuck() {
  for (const Interpreter& interpreter : manager_.allInstances()) {
    const std::size_t index = interpreter.index();
    if (!interpreter.isStuck()) {
      stuckSince_.erase(index);
      continue;
    }
    const Clock::time_point since = stuckSince_.emplace(index, Clock::now()).first->second;
    if (secondsSince(since) < options_.replaceAfter || replacements_ >= options_.maxReplacements) {
      continue;
    }
    replacementDue_ = Clock::now() + fromSeconds(options_.loadTimeout);
    const auto left = static_cast<std::int64_t>(options_.maxReplacements - ++replacements_);
    try {
      manager_.replace(index);
      log(LogLevel::Warning, "interpreter_replaced",
          {{"python", python()},
           {"interpreter", static_cast<std::int64_t>(index)},
           {"replacements_left", left}});
    } catch (const std::exception& error) {
      log(LogLevel::Error, "replacement_failed", {{"python", python()}, {"error", error.what()}});
    }
    replacementDue_ = kNever;
    stuckSince_.erase(index);
  }
}

Environment& Environments::get(const std::string& python) {
  const std::string& wanted = python.empty() ? options_.pool.python : python;
  if (const auto found = byPython_.find(wanted); found != byPython_.end()) return *found->second;

  const Clock::time_point start = Clock::now();
  auto started = std::make_unique<Environment>(options_, wanted);
  // Only now is it known which executable a name, a folder or the default stands for.
  Environment*& environment = byPython_[started->python()];
  if (environment == nullptr) {
    const InterpreterOptions& pool = started->manager().options();
    log(LogLevel::Info, "interpreters_started",
        {{"python", pool.python},
         {"interpreters", static_cast<std::int64_t>(pool.interpreters)},
         {"compute_threads", static_cast<std::int64_t>(pool.computeThreads)},
         {"seconds", secondsSince(start)}});
    const std::lock_guard lock(mutex_);
    environment = environments_.emplace_back(std::move(started)).get();
  }
  return *(byPython_[wanted] = environment);
}

std::vector<Environment*> Environments::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<Environment*> all;
  for (const auto& environment : environments_) all.push_back(environment.get());
  return all;
}

bool Environments::isAnyLost() const {
  const std::vector<Environment*> every = all();
  // One thread replaces for all of them, so a replacement that hangs holds up every other.
  const bool isHeldUp = std::any_of(every.begin(), every.end(), [](const Environment* one) {
    return one->isReplacementOverdue();
  });
  return std::any_of(every.begin(), every.end(), [&](const Environment* one) {
    return (isHeldUp || !one->canReplace()) && !one->canServe();
  });
}

}  // namespace pyplex::server
