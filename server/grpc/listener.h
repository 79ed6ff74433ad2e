// gRPC's transport. This interface keeps grpc++, which is slow to compile, to one file.
#pragma once

#include <pyplex/options.h>

#include <cstddef>
#include <memory>
#include <string>

#include "server/service/service.h"

namespace pyplex::server {

class TlsCredentials;

/// Serves on threads of its own. One thread at a time may call it.
class RpcListener {
 public:
  virtual ~RpcListener() = default;

  /// "host:port"
  virtual std::string address() const = 0;
  /// Stops accepting calls, and lets those that have begun finish.
  virtual void drain() = 0;
  /// Whether drain() has nothing left to wait for.
  virtual bool isDrained() = 0;
  /// Cancels all calls, and ends the threads. Returns false if a call is still held at the
  /// deadline. Then it must not be destroyed.
  virtual bool stop(Clock::time_point deadline) = 0;
};

/// Starts to serve on the options' host and grpcPort. `tls` may be null. Throws Error if it cannot
/// listen, or if the build has no gRPC.
std::unique_ptr<RpcListener> listenForRpcs(const Service& service, std::size_t maxConnections,
                                           const TlsCredentials* tls);

}  // namespace pyplex::server
