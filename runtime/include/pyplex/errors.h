// The exceptions that pyplex throws. Each holds only text, so it may outlive everything else.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace pyplex {

/// The base of every pyplex exception.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// What failed, for a client or a log: what(), without any traceback or source code.
  std::string summary() const;
};

/// Python raised an exception, SystemExit included. what() is "Type: message", and then the
/// traceback on the following lines.
class PythonError : public Error {
 public:
  PythonError(std::string type, std::string message, std::string traceback);

  /// The class as a traceback names it: "ValueError", "json.decoder.JSONDecodeError".
  const std::string& type() const noexcept;
  const std::string& message() const noexcept;
  /// As Python would print it, with chained exceptions.
  const std::string& traceback() const noexcept;

 private:
  struct Details;
  std::shared_ptr<const Details> details_;
};

/// An argument or an option is outside what the function accepts.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// An interpreter could not start: no such Python, no bridge for it, or a limit of the system.
/// Nor could a stream's thread.
class StartError : public Error {
 public:
  using Error::Error;
};

/// A model file is missing, damaged, of the wrong kind, or needs a module that is not installed.
class PackageError : public Error {
 public:
  using Error::Error;
};

/// A value has no form on the other side, or is not of the kind asked for.
class ConversionError : public Error {
 public:
  using Error::Error;
};

/// An Obj or a session was used by a thread that holds no session on its interpreter.
class SessionError : public Error {
 public:
  using Error::Error;
};

/// The manager was destroyed or belongs to the parent of a fork, or the interpreter was replaced.
class ShutdownError : public Error {
 public:
  using Error::Error;
};

/// A call's deadline passed, in the queue or while it ran.
class DeadlineExceeded : public Error {
 public:
  using Error::Error;
};

/// A call was refused before its deadline, because it could not have finished by then. It never
/// ran.
class Overloaded : public DeadlineExceeded {
 public:
  using DeadlineExceeded::DeadlineExceeded;
};

/// The call's Cancellation was cancelled.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// Native code crashed in the interpreter that had the call. See CrashPolicy.
class InterpreterCrashed : public Error {
 public:
  using Error::Error;
};

/// InterpreterOptions::maxQueuedCalls asynchronous calls are already waiting, or maxOpenStreams
/// streams are open.
class QueueFull : public Error {
 public:
  using Error::Error;
};

}  // namespace pyplex
#pragma GCC visibility pop
