// Requests and responses, in terms that need no HTTP library.
#pragma once

#include <pyplex/cancellation.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/errors.h"
#include "server/http/body_budget.h"
#include "server/http/buffer.h"
#include "server/telemetry/request_ids.h"

namespace pyplex::server {

/// The statuses that the server sends.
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
  /// Only in the log and the metrics, since nobody is there to receive it.
  ClientGone = 499,
  InternalError = 500,
  Unavailable = 503,
  GatewayTimeout = 504,
};

/// A request, with only the headers that the server acts on.
struct Request {
  std::string method;
  std::string target;
  std::string authorization;
  std::string contentEncoding;
  std::string acceptEncoding;
  /// Inference-Header-Content-Length: where the JSON ends and the binary tensors begin.
  std::optional<std::size_t> jsonLength;
  Buffer body;
  /// The memory that the request counts against the budget until its reply: the body's size, or
  /// that of the decompressed body or of the tensors, whichever is largest.
  BodyBudget::Share share;
  /// Cancelled if the client goes away before the reply.
  std::optional<Cancellation> cancellation;
  /// An empty share of the responses' budget, to grow before making a large response.
  BodyBudget::Share responseShare;
  RequestIds ids;
};

struct Response {
  /// How every response begins.
  static constexpr std::string_view kStart = "HTTP/1.1 ";

  /// A body up to this size does not count against the budget, so it is never refused.
  static constexpr std::size_t kMaxUncountedBytes = 65536;

  Status status = Status::Ok;
  std::string body{};
  std::string_view contentType = "application/json";
  /// Further header lines, each with its CRLF.
  std::string headers{};
  /// Keeps the room that was reserved for the body, until the connection counts the body itself.
  BodyBudget::Share share{};
  /// If it is set, the body is only a part. This is called once the part is sent, or dropped if the
  /// client has gone. The next part is another Response, of which only the body and `next` count.
  std::function<void()> next{};

  /// How the client finds the end of the body.
  enum class Framing : std::uint8_t { Length, Chunks, Close };

  void addHeader(std::string_view name, std::string_view value);
  /// The status line and all the headers.
  std::string head(bool keepAlive, Framing framing = Framing::Length) const;
};

/// The error for a body beyond `limit`, which `what` names.
RequestError bodyTooLarge(std::string_view what, std::size_t limit);

/// Sends the response. Call it once for each part, on any thread. Dropping it before the last
/// part closes the connection.
using Reply = std::function<void(Response)>;

/// What a Listener serves. It is called on network threads, so it must never wait.
class Handler {
 public:
  /// Sees a request before its body is read, and may answer it there and then.
  virtual std::optional<Response> checkHeaders(const Request& request) = 0;
  virtual void handle(Request request, Reply reply) = 0;
  /// The answer to a request that could not be received.
  virtual Response responseTo(const std::exception& error) = 0;
  /// Told of every response that is sent, whoever made it.
  virtual void sent(Status status) noexcept = 0;

 protected:
  ~Handler() = default;
};

}  // namespace pyplex::server
