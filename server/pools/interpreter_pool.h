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

/// One manager, which replaces its stuck interpreters, and the bound on its queue of requests.
/// Any thread may use it.
class InterpreterPool {
 public:
  struct Leave {
    std::atomic<std::size_t>* ofModel;
    void operator()(InterpreterPool* pool) const noexcept {
      --pool->admitted_;
      --*ofModel;
    }
  };
  /// A request's place in the queue, which it keeps while it runs.
  using Admission = std::unique_ptr<InterpreterPool, Leave>;

  /// Starts the interpreters. Throws StartError.
  InterpreterPool(const ServerOptions& options, const std::string& python);

  const InterpreterManager& manager() const noexcept { return manager_; }
  const std::string& python() const { return manager_.options().python; }

  /// `ofModel` counts the model's own requests. Throws RequestError if the queue is full.
  Admission admit(std::atomic<std::size_t>& ofModel);
  std::size_t admitted() const noexcept { return admitted_; }

  /// Whether any interpreter is not stuck.
  bool canServe() const;
  /// Whether only a restart can help: all are stuck, and the replacements are spent or one hangs.
  bool isLost() const;

 private:
  InterpreterOptions managerOptions(const std::string& python);
  void logReplacement(std::size_t index, const std::exception_ptr& error) const;

  const ServerOptions& options_;
  std::atomic<std::size_t> admitted_{0};
  InterpreterManager manager_;
};

/// Each pool starts when a model first needs it, and then stays.
class InterpreterPools {
 public:
  explicit InterpreterPools(const ServerOptions& options) : options_(options) {}

  /// An empty `python` is the default. Any thread may call it. Throws StartError.
  InterpreterPool& get(const std::string& python);
  /// Any thread may call it.
  std::vector<InterpreterPool*> all() const;

 private:
  const ServerOptions& options_;
  /// Held while a pool starts, so that two models do not both start it.
  std::mutex startMutex_;
  /// Guards byName_ and pools_.
  mutable std::mutex mutex_;
  /// The pool for each name that get() has resolved, so that a reload need not ask again.
  std::map<std::string, InterpreterPool*> byName_;
  std::vector<std::unique_ptr<InterpreterPool>> pools_;
};

}  // namespace pyplex::server
