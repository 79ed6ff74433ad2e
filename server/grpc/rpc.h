// One gRPC call, in terms that need no gRPC library. Messages are bytes: each one that arrives is
// the body of a Request, and each one that leaves is the body of a Response.
#pragma once

#include <pyplex/options.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace pyplex::server {

/// gRPC's status codes, as far as the server sends them.
enum class RpcCode : std::uint8_t {
  Ok = 0,
  Cancelled = 1,
  InvalidArgument = 3,
  DeadlineExceeded = 4,
  NotFound = 5,
  PermissionDenied = 7,
  ResourceExhausted = 8,
  Unimplemented = 12,
  Internal = 13,
  Unavailable = 14,
  Unauthenticated = 16,
};

/// As gRPC's specification writes it, such as "NOT_FOUND".
std::string_view nameOf(RpcCode code);

struct RpcStatus {
  RpcCode code = RpcCode::Ok;
  std::string message{};
};

/// Any thread may use it. It calls back only on a network thread, and never from inside a member.
/// Once the client has gone, it drops whatever it is given.
class Rpc {
 public:
  /// Whether a client may send nothing for longer than the idle timeout.
  enum class Wait : bool { Limited, Unlimited };

  /// "/package.Service/Method"
  virtual const std::string& method() const noexcept = 0;
  virtual std::string_view authorization() const noexcept = 0;
  /// The seconds until the client's deadline, if it has one.
  virtual std::optional<double> timeout() const = 0;

  /// Gives `done` the next message, or nothing if there is none. Ask for one at a time.
  virtual void read(Wait wait, std::function<void(std::optional<Request>)> done) = 0;
  /// Messages leave in order. The `next` of each is called once it has left.
  virtual void write(Response message) = 0;
  /// Ends the call, after the messages that are waiting and then `last`. Only the first one counts.
  virtual void finish(RpcStatus status, std::optional<Response> last = {}) = 0;
  /// Calls `tick` a few times a second, until the call is over.
  virtual void onTick(std::function<void(bool isDraining)> tick) = 0;

 protected:
  ~Rpc() = default;
};

/// The only place where a failure becomes a gRPC status. Its message is valid UTF-8, and is short
/// enough for a header.
RpcStatus rpcStatusOf(const Failure& failure);

}  // namespace pyplex::server
