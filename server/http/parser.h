// Parsing HTTP/1. This interface keeps Boost.Beast, which is slow to compile, to one file.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace pyplex::server {

constexpr std::size_t kMaxHeaderBytes = 65536;

std::string_view reasonPhrase(Status status);

/// Parses one request, from bytes as they arrive. It does no I/O.
class RequestParser {
 public:
  explicit RequestParser(std::size_t maxBodyBytes);
  ~RequestParser();

  /// Returns how many of the bytes it used: offer the rest again, with more. One call reads the
  /// head or the body, never both. Throws RequestError.
  std::size_t feed(std::string_view bytes);

  bool hasHead() const noexcept;
  bool isDone() const noexcept;
  Request& request() noexcept;
  /// The header lines that return the request's ids. They stay here if the request is moved away.
  const std::string& echoedHeaders() const noexcept;

  // Once it has the head:
  bool keepsAlive() const noexcept;
  bool expectsContinue() const noexcept;
  /// Whether the client can read a chunked response.
  bool acceptsChunks() const noexcept;
  /// The bytes that a body with a Content-Length still lacks, else 0. The caller may add them to
  /// request().body by itself, which saves a copy.
  std::size_t missingBytes() const noexcept;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pyplex::server
