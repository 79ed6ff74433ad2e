#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"

namespace pyplex::server {

/// A TCP socket that listens, and blocks. A forked child closes it, and its connections.
struct ListeningSocket {
  /// Port 0 takes any free one. Throws Error, which names the `protocol`.
  ListeningSocket(std::string_view protocol, const std::string& host, std::uint16_t port);

  base::FileDescriptor descriptor;
  bool isIpv6 = false;
  /// "host:port", in numbers, with brackets for IPv6.
  std::string address;
};

}  // namespace pyplex::server
