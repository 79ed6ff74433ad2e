// Why a request or a load can fail. Each protocol has its own table from a kind to a status.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace pyplex::server {

enum class ErrorKind : std::uint8_t {
  InvalidArgument,
  NotFound,
  /// For the moment: the same request may succeed later.
  Unavailable,
  DeadlineExceeded,
  /// The client has gone away.
  Cancelled,
  /// The model's fault, or the server's.
  Internal,

  // The request could not be received.
  Stalled,
  BodyTooLarge,
  HeadersTooLarge,
  UnknownEncoding,
  UnknownExpectation,
};

/// An error whose text is meant for the client.
class RequestError : public std::runtime_error {
 public:
  explicit RequestError(const std::string& message, ErrorKind kind = ErrorKind::InvalidArgument)
      : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

/// Any exception, split into what the client is told and the traceback, which only the log gets.
struct Failure {
  ErrorKind kind;
  std::string message;
  std::string traceback{};
  bool isCrash = false;
};

Failure describeFailure(const std::exception& error);

}  // namespace pyplex::server
