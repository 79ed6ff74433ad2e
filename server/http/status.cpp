#include "server/http/status.h"

#include "server/json/writer.h"

namespace pyplex::server {

Status statusOf(ErrorKind kind) noexcept {
  // clang-format off
  switch (kind) {
    case ErrorKind::InvalidArgument: return Status::BadRequest;
    case ErrorKind::NotFound: return Status::NotFound;
    case ErrorKind::Unavailable: return Status::Unavailable;
    case ErrorKind::DeadlineExceeded: return Status::GatewayTimeout;
    case ErrorKind::Cancelled: return Status::ClientGone;
    case ErrorKind::Internal: break;
    case ErrorKind::Stalled: return Status::RequestTimeout;
    case ErrorKind::BodyTooLarge: return Status::ContentTooLarge;
    case ErrorKind::HeadersTooLarge: return Status::HeadersTooLarge;
    case ErrorKind::UnknownEncoding: return Status::UnsupportedMediaType;
    case ErrorKind::UnknownExpectation: return Status::ExpectationFailed;
  }
  // clang-format on
  return Status::InternalError;
}

Response errorResponse(Status status, std::string_view message) {
  Response response{status,
                    JsonWriter().beginObject().key("error").string(message).endObject().take()};
  if (status == Status::Unavailable) response.addHeader("Retry-After", "1");
  return response;
}

Response errorResponse(const Failure& failure) {
  return errorResponse(statusOf(failure.kind), failure.message);
}

}  // namespace pyplex::server
