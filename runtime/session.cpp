// Obj, Interpreter and InterpreterSession.

#include <pyplex/errors.h>
#include <pyplex/session.h>

#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/message.h"
#include "runtime/object_ref.h"
#include "runtime/replica_set.h"

namespace pyplex {

using detail::Access;
using detail::Hold;
using detail::holdOf;
using detail::Message;

namespace {

Hold& holdFor(const Obj& object) {
  if (!object) throw InvalidArgument("the Obj refers to nothing");
  const detail::Instance& instance = Access::ref(object)->instance();
  if (Hold* hold = Hold::find(instance)) return *hold;
  if (instance.hasFinished()) detail::throwShutdown();
  throw SessionError("the Obj belongs to interpreter " + std::to_string(instance.index()) +
                     ", on which this thread holds no session");
}

/// Calls a function of _pyplex.operations, for its value or for the object that it returns.
Value valueFrom(const Hold& hold, std::string_view function, const Args& args) {
  return hold.instance().run(hold, {.method = function}, Message(hold.instance()).addAll(args, {}));
}

Obj objectFrom(const Hold& hold, std::string_view function, Message& arguments) {
  return hold.instance().run(hold, {.method = function, .wantObject = true}, arguments).toObj();
}

Obj objectFrom(const Hold& hold, std::string_view function, const Args& args) {
  return objectFrom(hold, function, Message(hold.instance()).addAll(args, {}));
}

}  // namespace

InterpreterSession detail::sessionFor(const Obj& object) { return holdFor(object).share(); }

Obj Obj::attr(std::string_view name) const {
  return objectFrom(holdFor(*this), "get_attribute", {*this, name});
}

bool Obj::hasattr(std::string_view name) const {
  return valueFrom(holdFor(*this), "has_attribute", {*this, name}).toBool();
}

void Obj::setattr(std::string_view name, const Value& value) const {
  valueFrom(holdFor(*this), "set_attribute", {*this, name, value});
}

Obj Obj::operator[](const Value& key) const {
  return objectFrom(holdFor(*this), "get_item", {*this, key});
}

Obj Obj::operator()(const Args& args, const Kwargs& kwargs) const {
  const Hold& hold = holdFor(*this);
  return hold.instance()
      .run(hold, {.target = ref_.get(), .wantObject = true},
           Message(hold.instance()).addAll(args, kwargs))
      .toObj();
}

Value Obj::toValue() const { return valueFrom(holdFor(*this), "identity", {*this}); }

std::string Obj::repr() const { return valueFrom(holdFor(*this), "represent", {*this}).toString(); }

std::size_t Interpreter::index() const noexcept { return instance_->index(); }

bool Interpreter::isStuck() const noexcept { return instance_->slot().stuckCalls.load() != 0; }

InterpreterSession Interpreter::acquireSession() const {
  if (Hold* held = Hold::find(*instance_)) return held->share();
  detail::Core& core = instance_->core();
  core.home().require();
  return Hold::adopt(core, *core.pool().take(&instance_->slot(), 0, std::nullopt));
}

InterpreterSession::InterpreterSession(InterpreterSession&& other) noexcept
    : hold_(std::exchange(other.hold_, nullptr)), self_(std::move(other.self_)) {}

InterpreterSession& InterpreterSession::operator=(InterpreterSession&& other) noexcept {
  InterpreterSession taken(std::move(other));
  std::swap(hold_, taken.hold_);
  std::swap(self_, taken.self_);
  return *this;
}

InterpreterSession::~InterpreterSession() {
  if (hold_ != nullptr) hold_->release();
}

Obj InterpreterSession::global(std::string_view module, std::string_view name) const {
  return objectFrom(holdOf(*this), "get_global", {module, name});
}

Obj InterpreterSession::import(std::string_view module) const {
  return objectFrom(holdOf(*this), "import_module", {module});
}

void InterpreterSession::exec(std::string_view code) const {
  valueFrom(holdOf(*this), "execute", {code});
}

Obj InterpreterSession::eval(std::string_view expression) const {
  return objectFrom(holdOf(*this), "evaluate", {expression});
}

Obj InterpreterSession::fromValue(const Value& value) const {
  return objectFrom(holdOf(*this), "identity", {value});
}

Obj InterpreterSession::fromFunction(HostFunction function) const {
  const Hold& hold = holdOf(*this);
  return objectFrom(hold, "identity", Message(hold.instance()).addFunction(std::move(function)));
}

Obj InterpreterSession::fromMovable(const ReplicatedObj& object) const {
  const Obj replica = Access::replicas(object).replica(holdOf(*this));
  return Access::method(object).empty() ? replica : replica.attr(Access::method(object));
}

bool InterpreterSession::isOwner(const Obj& object) const noexcept {
  return hold_ != nullptr && object && &Access::ref(object)->instance() == &hold_->instance();
}

Interpreter InterpreterSession::interpreter() const {
  return Access::makeInterpreter(holdOf(*this).instance().shared_from_this());
}

}  // namespace pyplex
