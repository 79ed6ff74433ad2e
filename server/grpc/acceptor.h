// Accepts gRPC's connections, in place of grpc++. Its version 1.51 has no limit on them, and stops
// listening for good once the process has run out of descriptors.
#pragma once

#include <pyplex/options.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <thread>
#include <unordered_map>

#include "server/http/listening_socket.h"

namespace pyplex::server {

/// Accepts on a thread of its own, until it is destroyed. It closes at once any connection that
/// would pass the limit.
class Acceptor {
 public:
  /// Takes over a connection, which does not block.
  using Adopt = std::function<void(base::FileDescriptor connection)>;

  Acceptor(ListeningSocket socket, std::size_t maxConnections, Adopt adopt);
  ~Acceptor();

 private:
  void acceptOne();
  bool hasRoom();

  const ListeningSocket socket_;
  const std::size_t maxConnections_;
  const Adopt adopt_;
  std::atomic<bool> isStopping_{false};
  /// The inode of each connection, by descriptor. Nothing reports that one has been closed, but its
  /// descriptor then leads to another inode, or to none.
  std::unordered_map<int, ino_t> connections_;
  Clock::time_point nextCount_;
  bool hasWarned_ = false;
  std::thread thread_;
};

}  // namespace pyplex::server
