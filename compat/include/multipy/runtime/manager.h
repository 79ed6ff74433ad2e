// The pool of interpreters. Include <multipy/runtime/deploy.h>.
#pragma once

#include <caffe2/serialize/read_adapter_interface.h>
#include <multipy/runtime/interpreter.h>
#include <multipy/runtime/noop_environment.h>
#include <multipy/runtime/package.h>
#include <multipy/runtime/pool.h>
#include <multipy/runtime/replicated_obj.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace torch::deploy {

/// Any thread may call it. Everything that came from it may outlive it.
struct InterpreterManager {
  explicit InterpreterManager(
      std::size_t interpreters = 2,
      std::shared_ptr<Environment> environment = std::make_shared<NoopEnvironment>())
      : InterpreterManager(withCount(interpreters), std::move(environment)) {}

  /// Not in multipy: takes all of pyplex's options, such as `operatorLibraries` and `python`.
  explicit InterpreterManager(pyplex::InterpreterOptions options,
                              std::shared_ptr<Environment> environment = nullptr)
      : pool_(std::make_shared<Pool>(std::move(options), std::move(environment))) {
    for (pyplex::Interpreter& interpreter : native().allInstances()) {
      instances_.push_back(Interpreter(std::move(interpreter), poolRef()));
    }
    for (Interpreter& interpreter : instances_) pool_->configure(interpreter);
  }

  InterpreterManager(const InterpreterManager&) = delete;
  InterpreterManager& operator=(const InterpreterManager&) = delete;

  /// Takes a free interpreter. If there is none, it shares one that this thread holds, or waits.
  InterpreterSession acquireOne() const { return {native().acquire(), poolRef()}; }

  /// The interpreters that it started with.
  at::ArrayRef<Interpreter> allInstances() const { return instances_; }

  void debugLimitInterpreters(std::size_t count) const { native().limitInterpreters(count); }

  Package loadPackage(const std::string& path) const {
    return {native().loadPackage(path), poolRef()};
  }

  /// Reads the whole package now, and does not keep the reader.
  Package loadPackage(
      const std::shared_ptr<caffe2::serialize::ReadAdapterInterface>& reader) const {
    if (!reader) throw pyplex::InvalidArgument("loadPackage's reader is null");
    std::string bytes(reader->size(), '\0');
    for (std::size_t done = 0; done < bytes.size();) {
      const std::size_t count = reader->read(done, &bytes[done], bytes.size() - done, "a package");
      if (count == 0) {
        throw pyplex::PackageError("the package's reader ended after " + std::to_string(done) +
                                   " of its " + std::to_string(bytes.size()) + " bytes");
      }
      done += count;
    }
    return {native().loadPackageFromBytes(bytes, "<reader>"), poolRef()};
  }

  void registerModuleSource(const std::string& name, std::string source) const {
    pool_->registerModule(name, std::move(source));
  }

  /// One more than were registered, because multipy counted a module of its own.
  std::size_t countRegisteredModuleSources() const { return pool_->moduleCount() + 1; }

  ReplicatedObj createMovable(const Obj& object, const InterpreterSession* session) const {
    return ReplicatedObj::pickle(object, session, poolRef());
  }

  const pyplex::InterpreterManager& native() const noexcept { return pool_->manager(); }

 private:
  using Pool = pyplex::detail::MultipyPool;

  static pyplex::InterpreterOptions withCount(std::size_t interpreters) {
    pyplex::InterpreterOptions options;
    options.interpreters = interpreters;
    return options;
  }

  pyplex::detail::MultipyPoolRef poolRef() const { return pyplex::detail::MultipyPoolRef(pool_); }

  std::shared_ptr<Pool> pool_;
  std::vector<Interpreter> instances_;
};

}  // namespace torch::deploy
