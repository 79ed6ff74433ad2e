#include "server/failure.h"

#include <pyplex/errors.h>

#include "server/support/text.h"

namespace pyplex::server {
namespace {

constexpr std::size_t kLongestMessage = 4096;

template <typename Kind>
const Kind* as(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error);
}

Failure describePythonError(const PythonError& error) {
  std::string_view message = trimmed(error.message());
  // TorchScript puts a traceback, with the model's source, before the cause.
  if (message.find("Traceback of TorchScript") != message.npos) {
    message.remove_prefix(message.rfind('\n') + 1);
  }
  return {Status::InternalError,
          (error.type() + (message.empty() ? "" : ": ")).append(message.substr(0, kLongestMessage)),
          error.traceback()};
}

}  // namespace

Failure describeFailure(const std::exception& error) {
  if (const auto* refusal = as<Refusal>(error)) return {refusal->status(), error.what()};
  if (const auto* python = as<PythonError>(error)) return describePythonError(*python);
  if (as<DeadlineExceeded>(error)) return {Status::GatewayTimeout, error.what()};
  if (as<ShutdownError>(error)) return {Status::Unavailable, error.what()};
  if (as<std::bad_alloc>(error)) return {Status::Unavailable, "the server is out of memory"};
  return {Status::InternalError, error.what()};
}

}  // namespace pyplex::server
