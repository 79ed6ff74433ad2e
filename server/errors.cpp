#include "server/errors.h"

#include <pyplex/errors.h>

namespace pyplex::server {
namespace {

constexpr std::size_t kMaxPythonMessageBytes = 4096;

template <typename Kind>
const Kind* as(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error);
}

}  // namespace

Failure describeFailure(const std::exception& error) {
  if (const auto* own = as<RequestError>(error)) return {own->kind(), error.what()};
  if (const auto* python = as<PythonError>(error)) {
    if (python->type() == "pyplex.InputError") {
      return {ErrorKind::InvalidArgument, python->message().substr(0, kMaxPythonMessageBytes)};
    }
    const std::size_t maxBytes = (python->type() + ": ").size() + kMaxPythonMessageBytes;
    return {ErrorKind::Internal, python->summary().substr(0, maxBytes), python->traceback()};
  }
  if (as<Overloaded>(error) || as<QueueFull>(error)) return {ErrorKind::Unavailable, error.what()};
  if (as<InterpreterCrashed>(error)) return {ErrorKind::Internal, error.what(), {}, true};
  if (as<Cancelled>(error)) return {ErrorKind::Cancelled, error.what()};
  if (as<DeadlineExceeded>(error)) return {ErrorKind::DeadlineExceeded, error.what()};
  if (as<ShutdownError>(error)) return {ErrorKind::Unavailable, error.what()};
  if (as<std::bad_alloc>(error)) return {ErrorKind::Unavailable, "the server is out of memory"};
  return {ErrorKind::Internal, error.what()};
}

}  // namespace pyplex::server
