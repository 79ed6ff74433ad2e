#include <pyplex/errors.h>
#include <pyplex/manager.h>

#include <system_error>
#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/replica_set.h"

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
    core_ = std::make_shared<detail::Core>(std::move(options));
  } catch (const std::system_error& error) {
    throw StartError(std::string("cannot start the manager: ") + error.what());
  }
  try {
    core_->grow(core_->options().interpreters);
  } catch (...) {
    core_->shutDown();
    throw;
  }
}

InterpreterManager::InterpreterManager(InterpreterManager&& other) noexcept = default;

InterpreterManager& InterpreterManager::operator=(InterpreterManager&& other) noexcept {
  InterpreterManager taken(std::move(other));
  core_.swap(taken.core_);
  return *this;
}

InterpreterManager::~InterpreterManager() {
  if (core_) core_->shutDown();
}

detail::Core& InterpreterManager::core() const {
  if (!core_) throw ShutdownError("the manager has been moved from");
  return *core_;
}

InterpreterSession InterpreterManager::acquire() const { return *core().acquire(std::nullopt); }

std::optional<InterpreterSession> InterpreterManager::tryAcquire(Clock::duration timeout) const {
  return core().acquire(base::fromNow(timeout));
}

std::vector<Interpreter> InterpreterManager::allInstances() const {
  std::vector<Interpreter> interpreters;
  for (const auto& instance : core().instances()) {
    interpreters.push_back(detail::Access::makeInterpreter(instance));
  }
  return interpreters;
}

std::size_t InterpreterManager::size() const { return core().instances().size(); }

ReplicatedObj InterpreterManager::replicate(std::function<Obj(InterpreterSession&)> make) const {
  return detail::replicate(core().weak_from_this(), std::move(make));
}

void InterpreterManager::registerModuleSource(const std::string& name, std::string source) const {
  core().registry().add({.module = name, .source = std::move(source)});
}

void InterpreterManager::registerFunction(const std::string& module, const std::string& name,
                                          HostFunction function) const {
  if (!function) throw InvalidArgument("the function for " + module + "." + name + " is empty");
  core().registry().add({.module = module, .name = name, .function = std::move(function)});
}

void InterpreterManager::grow(std::size_t count) const { core().grow(count); }

void InterpreterManager::replace(std::size_t index) const { core().replace(index); }

void InterpreterManager::limitInterpreters(std::size_t count) const {
  const std::size_t all = size();
  if (count == 0 || count > all) {
    throw InvalidArgument("the limit must be from 1 to the " + std::to_string(all) +
                          " interpreters that there are, and is " + std::to_string(count));
  }
  core().pool().limit(count == all ? SIZE_MAX : count);
}

ManagerStats InterpreterManager::stats() const { return core().stats(); }

const InterpreterOptions& InterpreterManager::options() const { return core().options(); }

std::string_view version() noexcept { return PYPLEX_VERSION; }

}  // namespace pyplex
