// One interpreter. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/environment.h>
#include <multipy/runtime/pool.h>
#include <multipy/runtime/session.h>

#include <memory>
#include <utility>

namespace torch::deploy {

/// Any thread may use it.
class Interpreter {
 public:
  /// Starts an interpreter that belongs to no manager, and ends with this object.
  explicit Interpreter(std::shared_ptr<Environment> environment)
      : ownPool_(std::make_shared<pyplex::detail::MultipyPool>(pyplex::InterpreterOptions(),
                                                               std::move(environment))),
        pool_(ownPool_),
        interpreter_(ownPool_->manager().allInstances().front()) {
    ownPool_->configure(*this);
  }

  /// Waits until no other thread has a session on it.
  InterpreterSession acquireSession() const { return {interpreter_.acquireSession(), pool_}; }

  const pyplex::Interpreter& native() const noexcept { return interpreter_; }

 private:
  friend struct InterpreterManager;

  Interpreter(pyplex::Interpreter interpreter, pyplex::detail::MultipyPoolRef pool)
      : pool_(std::move(pool)), interpreter_(std::move(interpreter)) {}

  std::shared_ptr<pyplex::detail::MultipyPool> ownPool_;
  pyplex::detail::MultipyPoolRef pool_;
  pyplex::Interpreter interpreter_;
};

}  // namespace torch::deploy
