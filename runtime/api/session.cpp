// Obj, Interpreter and InterpreterSession.

#include <pyplex/errors.h>
#include <pyplex/session.h>

#include <utility>

#include "runtime/engine/object_ref.h"
#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex {

using detail::Access;
using detail::ArgumentEncoder;
using detail::leaseFor;
using detail::leaseOf;
using detail::ThreadLease;

namespace {

/// Calls a function of _pyplex.operations, for its value or for the object that it returns.
Value valueFrom(const ThreadLease& lease, std::string_view function, const Args& args) {
  return lease.run({.method = function}, ArgumentEncoder(lease.worker()).addAll(args, {}));
}

Obj objectFrom(const ThreadLease& lease, std::string_view function, ArgumentEncoder& arguments) {
  return lease.run({.method = function, .wantObject = true}, arguments).toObj();
}

Obj objectFrom(const ThreadLease& lease, std::string_view function, const Args& args) {
  return objectFrom(lease, function, ArgumentEncoder(lease.worker()).addAll(args, {}));
}

}  // namespace

Obj Obj::attr(std::string_view name) const {
  return objectFrom(leaseFor(*this), "get_attribute", {*this, name});
}

bool Obj::hasattr(std::string_view name) const {
  return valueFrom(leaseFor(*this), "has_attribute", {*this, name}).toBool();
}

void Obj::setattr(std::string_view name, const Value& value) const {
  valueFrom(leaseFor(*this), "set_attribute", {*this, name, value});
}

Obj Obj::operator[](const Value& key) const {
  return objectFrom(leaseFor(*this), "get_item", {*this, key});
}

Obj Obj::operator()(const Args& args, const Kwargs& kwargs) const {
  const ThreadLease& lease = leaseFor(*this);
  return lease
      .run({.target = ref_.get(), .wantObject = true},
           ArgumentEncoder(lease.worker()).addAll(args, kwargs))
      .toObj();
}

Value Obj::toValue() const { return valueFrom(leaseFor(*this), "identity", {*this}); }

std::string Obj::repr() const {
  return valueFrom(leaseFor(*this), "represent", {*this}).toString();
}

std::size_t Interpreter::index() const noexcept { return worker_->index(); }

bool Interpreter::isStuck() const noexcept { return worker_->isStuck(); }

std::size_t Interpreter::heapBytes() const noexcept { return worker_->heapBytes(); }

InterpreterSession Interpreter::acquireSession() const {
  return worker_->scheduler().reuseOrAcquire(*worker_);
}

InterpreterSession::InterpreterSession(InterpreterSession&& other) noexcept
    : lease_(std::exchange(other.lease_, nullptr)), self_(std::move(other.self_)) {}

InterpreterSession& InterpreterSession::operator=(InterpreterSession&& other) noexcept {
  InterpreterSession taken(std::move(other));
  std::swap(lease_, taken.lease_);
  std::swap(self_, taken.self_);
  return *this;
}

InterpreterSession::~InterpreterSession() {
  if (lease_ != nullptr) lease_->release();
}

Obj InterpreterSession::global(std::string_view module, std::string_view name) const {
  return objectFrom(leaseOf(*this), "get_global", {module, name});
}

Obj InterpreterSession::import(std::string_view module) const {
  return objectFrom(leaseOf(*this), "import_module", {module});
}

void InterpreterSession::exec(std::string_view code) const {
  valueFrom(leaseOf(*this), "execute", {code});
}

Obj InterpreterSession::eval(std::string_view expression) const {
  return objectFrom(leaseOf(*this), "evaluate", {expression});
}

Obj InterpreterSession::fromValue(const Value& value) const {
  return objectFrom(leaseOf(*this), "identity", {value});
}

Obj InterpreterSession::fromFunction(HostFunction function) const {
  const ThreadLease& lease = leaseOf(*this);
  return objectFrom(lease, "identity",
                    ArgumentEncoder(lease.worker()).addFunction(std::move(function)));
}

Obj InterpreterSession::fromMovable(const ReplicatedObj& object) const {
  const Obj replica = Access::replicas(object)->replica(leaseOf(*this));
  return Access::method(object).empty() ? replica : replica.attr(Access::method(object));
}

bool InterpreterSession::isOwner(const Obj& object) const noexcept {
  return lease_ != nullptr && object && &Access::ref(object)->engine() == &lease_->worker();
}

Interpreter InterpreterSession::interpreter() const {
  return Access::makeInterpreter(leaseOf(*this).worker().shared());
}

}  // namespace pyplex
