// The pools of interpreters: one for each Python environment that a model asks for.
#pragma once

#include <pyplex/manager.h>

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/options.h"

namespace pyplex::server {

/// One pool, with its queue's bound and its care of stuck interpreters. Any thread may use it.
class Environment {
 public:
  struct Leave {
    void operator()(Environment* environment) const noexcept { --environment->admitted_; }
  };
  /// A request's place in the queue, which it keeps while it runs.
  using Admission = std::unique_ptr<Environment, Leave>;

  /// Starts the interpreters. Throws StartError.
  Environment(const ServerOptions& options, const std::string& python);

  const InterpreterManager& manager() const noexcept { return manager_; }
  const std::string& python() const { return manager_.options().python; }

  /// Throws a Refusal if the queue is full.
  Admission admit();
  std::size_t admitted() const noexcept { return admitted_; }
  std::size_t replacements() const noexcept { return replacements_; }

  /// Whether any interpreter is not stuck.
  bool canServe() const;
  /// Whether it is replacing an interpreter, or may replace another.
  bool canReplace() const;
  /// Whether a replacement has been starting for longer than the load timeout.
  bool isReplacementOverdue() const;
  /// Replaces those that have been stuck for long enough. One thread calls it, now and then.
  void replaceStuck();

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  const ServerOptions& options_;
  std::atomic<std::size_t> admitted_{0};
  std::atomic<std::size_t> replacements_{0};
  std::atomic<Clock::time_point> replacementDue_{kNever};
  std::map<std::size_t, Clock::time_point> stuckSince_;
  InterpreterManager manager_;
};

/// Each environment starts when a model first needs it, and then stays.
class Environments {
 public:
  explicit Environments(const ServerOptions& options) : options_(options) {}

  /// An empty `python` is the default. One thread at a time may call it.
  Environment& get(const std::string& python);
  /// Any thread may call it.
  std::vector<Environment*> all() const;
  /// Whether one cannot serve, and no replacement will mend that. Any thread may call it.
  bool isAnyLost() const;

 private:
  const ServerOptions& options_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Environment>> environments_;
  std::map<std::string, Environment*> byPython_;
};

}  // namespace pyplex::server
