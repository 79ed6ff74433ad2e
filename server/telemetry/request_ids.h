// The ids by which a client follows its request through proxies and logs.
#pragma once

#include <string>
#include <string_view>

namespace pyplex::server {

/// Each is empty unless the client sent a valid one, so both are safe to put in a header.
struct RequestIds {
  /// X-Request-Id: printable ASCII.
  std::string request;
  /// W3C Trace Context's traceparent: VERSION-TRACEID-PARENTID-FLAGS.
  std::string traceParent;

  /// Keeps the value if the header is one of the two, and is valid. Ignores anything else.
  void readHeader(std::string_view name, std::string_view value);
  /// The 32 hexadecimal digits that all the requests of one trace share, or nothing.
  std::string_view traceId() const noexcept;
};

}  // namespace pyplex::server
