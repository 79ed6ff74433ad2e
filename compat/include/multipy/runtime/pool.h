// The pyplex manager behind this layer's classes. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/environment.h>
#include <pyplex/pyplex.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace pyplex::detail {

/// Interpreters as multipy's programs expect to find them: torch is imported, and each knows its
/// number as torch.version.interp.
class MultipyPool {
 public:
  /// `environment` may be null.
  MultipyPool(InterpreterOptions options, std::shared_ptr<torch::deploy::Environment> environment)
      : environment_(std::move(environment)),
        manager_(withEnvironment(std::move(options))),
        numbering_(manager_.replicate(number)) {
    // preload() also numbers the interpreters that are added or replaced later.
    numbering_.preload();
  }

  const InterpreterManager& manager() const noexcept { return manager_; }

  void configure(torch::deploy::Interpreter& interpreter) const {
    if (environment_) environment_->configureInterpreter(&interpreter);
  }

  void registerModule(const std::string& name, std::string source) {
    manager_.registerModuleSource(name, std::move(source));
    const std::lock_guard<std::mutex> lock(mutex_);
    modules_.insert(name);
  }

  std::size_t moduleCount() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return modules_.size();
  }

 private:
  InterpreterOptions withEnvironment(InterpreterOptions options) const {
    options.imports.insert(options.imports.begin(), "torch");
    if (environment_) {
      const auto& folders = environment_->getExtraPythonPaths();
      options.pythonPath.insert(options.pythonPath.end(), folders.begin(), folders.end());
    }
    return options;
  }

  static Obj number(InterpreterSession& session) {
    Obj version = session.import("torch.version");
    version.setattr("interp", session.interpreter().index());
    return version;
  }

  std::shared_ptr<torch::deploy::Environment> environment_;
  InterpreterManager manager_;
  ReplicatedObj numbering_;
  /// Guards modules_.
  mutable std::mutex mutex_;
  std::set<std::string> modules_;
};

/// What sessions, packages and replicated objects hold, so that they may outlive the manager.
class MultipyPoolRef {
 public:
  MultipyPoolRef() = default;
  explicit MultipyPoolRef(const std::shared_ptr<MultipyPool>& pool) : pool_(pool) {}

  std::shared_ptr<const MultipyPool> operator->() const {
    if (auto pool = pool_.lock()) return pool;
    throw ShutdownError("the InterpreterManager has been destroyed");
  }

 private:
  std::weak_ptr<const MultipyPool> pool_;
};

}  // namespace pyplex::detail
