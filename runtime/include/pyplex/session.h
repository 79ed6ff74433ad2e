// Direct use of one interpreter: sessions, and the Python objects in them.
#pragma once

#include <pyplex/value.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace pyplex::detail {
class ThreadLease;
class Worker;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

class InterpreterSession;
class ReplicatedObj;

/// A reference to a Python object in one interpreter. Any thread may copy, keep or drop it.
/// Using it needs a session on that interpreter in the calling thread, else it throws
/// SessionError. It may be used again in a later session on the same interpreter.
class Obj {
 public:
  /// Refers to nothing.
  Obj() noexcept = default;
  explicit operator bool() const noexcept { return ref_ != nullptr; }

  Obj attr(std::string_view name) const;
  bool hasattr(std::string_view name) const;
  void setattr(std::string_view name, const Value& value) const;
  /// object[key]
  Obj operator[](const Value& key) const;

  /// Calls the object, with Python's own defaults: gradients are recorded.
  Obj operator()(const Args& args = {}, const Kwargs& kwargs = {}) const;

  /// Converts the object. Tensors and numpy arrays keep their memory. Throws ConversionError.
  Value toValue() const;
  /// repr(object)
  std::string repr() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ObjectRef> ref_;
};

/// One of a manager's interpreters. Any thread may use it.
class Interpreter {
 public:
  /// Its number in the pool, from 0. Python sees it as $PYPLEX_INTERPRETER.
  std::size_t index() const noexcept;

  /// Waits for this interpreter, unless the thread already holds it. Threads that hold several
  /// at once must take them in the same order.
  InterpreterSession acquireSession() const;

  /// Whether it is out of rotation, running code that outlived its deadline and the grace period.
  bool isStuck() const noexcept;

  /// What its Python, torch and extensions have allocated and not freed, in whole pages. The
  /// weights that interpreters share are not in it. 0 without InterpreterOptions::privateHeap.
  std::size_t heapBytes() const noexcept;

  friend bool operator==(const Interpreter& a, const Interpreter& b) {
    return a.worker_ == b.worker_;
  }
  friend bool operator!=(const Interpreter& a, const Interpreter& b) { return !(a == b); }

 private:
  friend struct detail::Access;
  Interpreter() = default;
  std::shared_ptr<detail::Worker> worker_;
};

/// A lease on one interpreter, until it is destroyed. Only the thread that acquired it may use
/// it, though any thread may destroy it. It holds the GIL only during an operation, so Python's
/// own threads run in between.
class InterpreterSession {
 public:
  InterpreterSession(InterpreterSession&& other) noexcept;
  InterpreterSession& operator=(InterpreterSession&& other) noexcept;
  ~InterpreterSession();

  /// Imports `module` and gets `name` from it.
  Obj global(std::string_view module, std::string_view name) const;
  Obj import(std::string_view module) const;

  /// Runs statements, or evaluates an expression, in the module __main__.
  void exec(std::string_view code) const;
  Obj eval(std::string_view expression) const;

  Obj fromValue(const Value& value) const;
  /// A Python callable, which keeps `function` alive.
  Obj fromFunction(HostFunction function) const;
  /// This interpreter's replica, loaded now if need be.
  Obj fromMovable(const ReplicatedObj& object) const;

  /// The replica for a session from ReplicatedObj::acquireSession, and the importer for one from
  /// Package::acquireSession. Otherwise it refers to nothing.
  const Obj& self() const noexcept { return self_; }

  /// Whether `object` lives in this session's interpreter.
  bool isOwner(const Obj& object) const noexcept;
  Interpreter interpreter() const;

 private:
  friend struct detail::Access;
  explicit InterpreterSession(detail::ThreadLease* lease) noexcept : lease_(lease) {}

  detail::ThreadLease* lease_;
  Obj self_;
};

}  // namespace pyplex
#pragma GCC visibility pop
