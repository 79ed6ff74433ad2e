#pragma once

#include <stdexcept>
#include <string>

namespace pyplex::server {

/// The HTTP statuses that the server sends.
enum class Status {
  Ok = 200,
  BadRequest = 400,
  Unauthorized = 401,
  Forbidden = 403,
  NotFound = 404,
  MethodNotAllowed = 405,
  RequestTimeout = 408,
  ContentTooLarge = 413,
  UnsupportedMediaType = 415,
  ExpectationFailed = 417,
  HeadersTooLarge = 431,
  InternalError = 500,
  Unavailable = 503,
  GatewayTimeout = 504,
};

/// An error whose text is meant for the client, with the status to send.
class Refusal : public std::runtime_error {
 public:
  explicit Refusal(const std::string& message, Status status = Status::BadRequest)
      : std::runtime_error(message), status_(status) {}
  Status status() const noexcept { return status_; }

 private:
  Status status_;
};

}  // namespace pyplex::server
