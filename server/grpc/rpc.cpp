#include "server/grpc/rpc.h"

#include <algorithm>

#include "base/text.h"
#include "server/http/status.h"

namespace pyplex::server {
namespace {

/// A client refuses headers of more than 8 KiB, and escaping may make three bytes of each.
constexpr std::size_t kMaxMessageBytes = 2048;

RpcCode codeOf(ErrorKind kind) {
  // clang-format off
  switch (statusOf(kind)) {
    case Status::NotFound: return RpcCode::NotFound;
    case Status::ContentTooLarge: return RpcCode::ResourceExhausted;
    case Status::ClientGone: return RpcCode::Cancelled;
    case Status::InternalError: return RpcCode::Internal;
    case Status::Unavailable: return RpcCode::Unavailable;
    case Status::GatewayTimeout: return RpcCode::DeadlineExceeded;
    default: return RpcCode::InvalidArgument;
  }
  // clang-format on
}

}  // namespace

std::string_view nameOf(RpcCode code) {
  // clang-format off
  switch (code) {
    case RpcCode::Ok: return "OK";
    case RpcCode::Cancelled: return "CANCELLED";
    case RpcCode::InvalidArgument: return "INVALID_ARGUMENT";
    case RpcCode::DeadlineExceeded: return "DEADLINE_EXCEEDED";
    case RpcCode::NotFound: return "NOT_FOUND";
    case RpcCode::PermissionDenied: return "PERMISSION_DENIED";
    case RpcCode::ResourceExhausted: return "RESOURCE_EXHAUSTED";
    case RpcCode::Unimplemented: return "UNIMPLEMENTED";
    case RpcCode::Internal: return "INTERNAL";
    case RpcCode::Unavailable: return "UNAVAILABLE";
    case RpcCode::Unauthenticated: return "UNAUTHENTICATED";
  }
  // clang-format on
  return "UNKNOWN";
}

RpcStatus rpcStatusOf(const Failure& failure) {
  RpcStatus status{codeOf(failure.kind), base::asUtf8(failure.message)};
  if (status.message.size() > kMaxMessageBytes) {
    status.message = base::asUtf8(status.message.substr(0, kMaxMessageBytes)) + "...";
  }
  // Some clients keep the message in a C string.
  std::replace(status.message.begin(), status.message.end(), '\0', '?');
  return status;
}

}  // namespace pyplex::server
