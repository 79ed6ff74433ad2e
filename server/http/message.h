// Requests and responses, in terms that need no HTTP library.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/body_budget.h"
#include "server/support/buffer.h"
#include "server/support/refusal.h"

namespace pyplex::server {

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
  /// Covers the body, or what has been made of it if that is larger, until the reply.
  BodyBudget::Share share;
};

struct Response {
  Status status = Status::Ok;
  std::string body{};
  std::string_view contentType = "application/json";
  /// Further header lines, each with its CRLF.
  std::string headers{};

  void addHeader(std::string_view name, std::string_view value);
  /// The status line and all the headers.
  std::string head(bool keepAlive) const;
};

/// {"error": message}. A 503 also says when to try again.
Response errorResponse(Status status, std::string_view message);

/// The refusal of a body beyond `limit`. `what` is its subject.
Refusal bodyTooLarge(std::string_view what, std::size_t limit);

/// Sends the response. Call it once, on any thread. Dropping it uncalled closes the connection.
using Reply = std::function<void(Response)>;

/// What a Listener serves. It is called on network threads, so it must never wait.
class Handler {
 public:
  /// Sees a request before its body is read, and may answer it there and then.
  virtual std::optional<Response> screen(const Request& request) = 0;
  virtual void handle(Request request, Reply reply) = 0;
  /// Told of every response, also those to requests that were not HTTP.
  virtual void sent(Status status) noexcept = 0;

 protected:
  ~Handler() = default;
};

}  // namespace pyplex::server
