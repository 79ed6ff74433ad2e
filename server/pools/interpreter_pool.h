#pragma once

#include <pyplex/manager.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "server/options.h"
#include "server/telemetry/metrics.h"

namespace pyplex::server {

enum class PoolUsers : std::uint8_t {
  AnyModel,
  OneModel,
  /// One load, to see what it does. The pool has a single session.
  OneTrial,
};

/// One manager, which replaces its stuck and crashed interpreters, and the bound on its queue of
/// requests. Any thread may use it.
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

  /// Starts the interpreters. It sets `hasLostInterpreter` if one crashes and is not replaced.
  /// Throws StartError.
  InterpreterPool(const ServerOptions& options, const std::string& python, PoolUsers users,
                  std::atomic<bool>& hasLostInterpreter);

  const InterpreterManager& manager() const noexcept { return manager_; }
  const std::string& python() const { return manager_.options().python; }
  /// Tells it from the other pools in the log and the metrics. The first is 0.
  std::int64_t number() const noexcept { return number_; }

  /// `ofModel` counts the model's own requests. Throws RequestError if the queue is full.
  Admission admit(std::atomic<std::size_t>& ofModel);
  PoolStats stats() const;

  /// Whether any interpreter is not stuck.
  bool canServe() const;
  /// Whether only a restart can help: all are stuck, and the replacements are spent or one hangs.
  bool isLost() const;
  /// Returns false if an interpreter is still busy after its time.
  bool shutDown() const;

 private:
  InterpreterOptions managerOptions(const std::string& python, PoolUsers users,
                                    std::atomic<bool>& hasLostInterpreter);
  void logReplacement(std::size_t index, const std::exception_ptr& error) const;

  static inline std::atomic<std::int64_t> nextNumber{0};

  const ServerOptions& options_;
  const std::int64_t number_ = nextNumber++;
  std::atomic<std::size_t> admitted_{0};
  InterpreterManager manager_;
};

}  // namespace pyplex::server
