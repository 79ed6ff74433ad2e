#include <pyplex/errors.h>
#include <pyplex/manager.h>

#include <system_error>
#include <utility>

#include "runtime/manager/manager_state.h"
#include "runtime/replicas/movable.h"
#include "runtime/replicas/package.h"
#include "runtime/values/access.h"

namespace pyplex {
namespace {

InterpreterOptions withCount(std::size_t interpreters) {
  InterpreterOptions options;
  options.interpreters = interpreters;
  return options;
}

}  // namespace

InterpreterManager::InterpreterManager(std::size_t interpreters)
    : InterpreterManager(withCount(interpreters)) {}

InterpreterManager::InterpreterManager(InterpreterOptions options) {
  try {
    state_ = detail::ManagerState::create(std::move(options));
  } catch (const std::system_error& error) {
    throw StartError(std::string("cannot start the manager: ") + error.what());
  }
  try {
    state_->grow(state_->options().interpreters);
  } catch (...) {
    state_->shutDown(base::fromNow(state_->options().shutdownTimeout));
    throw;
  }
}

InterpreterManager::InterpreterManager(InterpreterManager&& other) noexcept = default;

InterpreterManager& InterpreterManager::operator=(InterpreterManager&& other) noexcept {
  InterpreterManager taken(std::move(other));
  state_.swap(taken.state_);
  return *this;
}

InterpreterManager::~InterpreterManager() {
  if (state_) state_->shutDown(base::fromNow(state_->options().shutdownTimeout));
}

detail::ManagerState& InterpreterManager::state() const {
  if (!state_) throw ShutdownError("the manager has been moved from");
  return *state_;
}

InterpreterSession InterpreterManager::acquire() const {
  return *state().scheduler().acquire(std::nullopt);
}

std::optional<InterpreterSession> InterpreterManager::tryAcquire(Clock::duration timeout) const {
  return state().scheduler().acquire(base::fromNow(timeout));
}

std::vector<Interpreter> InterpreterManager::allInstances() const {
  std::vector<Interpreter> interpreters;
  for (const auto& worker : state().scheduler().workers()) {
    interpreters.push_back(detail::Access::makeInterpreter(worker));
  }
  return interpreters;
}

std::size_t InterpreterManager::size() const { return state().scheduler().workers().size(); }

Package InterpreterManager::loadPackage(const std::string& path) const {
  const detail::Replicator& replicator = state().replicator();
  return Package(detail::PackageState::open(replicator, detail::readModel(replicator, path)));
}

Package InterpreterManager::loadPackageFromBytes(std::string_view bytes,
                                                 const std::string& name) const {
  const detail::Replicator& replicator = state().replicator();
  return Package(detail::PackageState::open(replicator, archive::Archive::fromBytes(bytes, name)));
}

ReplicatedObj InterpreterManager::createMovable(const Obj& object, ReplicaSetUp setUp) const {
  return detail::createMovable(state().replicator(), object, std::move(setUp));
}

ReplicatedObj InterpreterManager::replicate(std::function<Obj(InterpreterSession&)> make) const {
  return state().replicator().replicate(std::move(make));
}

void InterpreterManager::registerModuleSource(const std::string& name, std::string source) const {
  state().scheduler().host().registrations().add({.module = name, .source = std::move(source)});
}

void InterpreterManager::registerFunction(const std::string& module, const std::string& name,
                                          HostFunction function) const {
  if (!function) throw InvalidArgument("the function for " + module + "." + name + " is empty");
  state().scheduler().host().registrations().add(
      {.module = module, .name = name, .function = std::move(function)});
}

void InterpreterManager::grow(std::size_t count) const { state().grow(count); }

void InterpreterManager::replace(std::size_t index) const { state().replace(index); }

void InterpreterManager::limitInterpreters(std::size_t count) const {
  const std::size_t all = size();
  if (count == 0 || count > all) {
    throw InvalidArgument("the limit must be from 1 to the " + std::to_string(all) +
                          " interpreters that there are, and is " + std::to_string(count));
  }
  state().scheduler().pool().limit(count == all ? SIZE_MAX : count);
}

bool InterpreterManager::shutdown(Clock::time_point deadline) const {
  return state().shutDown(deadline);
}

ManagerStats InterpreterManager::stats() const { return state().stats(); }

const InterpreterOptions& InterpreterManager::options() const { return state().options(); }

std::string_view version() noexcept { return PYPLEX_VERSION; }

}  // namespace pyplex
