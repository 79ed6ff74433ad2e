#pragma once

#include <pyplex/options.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "server/http/message.h"

namespace pyplex::server {

class TlsCredentials;

struct ListenerOptions {
  std::string host;
  /// 0 takes any free port.
  std::uint16_t port;
  std::size_t threads;
  std::size_t maxConnections;
  std::size_t maxBodyBytes;
  BodyBudget& bodies;
  Clock::duration idleTimeout;
  BodyBudget& responses;
  /// Bytes a second. A client that falls idleTimeout behind this rate, as it sends a body or reads
  /// a response, is cut off. With 0, any progress is enough.
  std::size_t minRate;
  /// In a drain, how much further a client may fall behind.
  Clock::duration drainLag;
  /// Null for plain HTTP.
  const TlsCredentials* tls = nullptr;
};

/// Serves HTTP/1.1 on threads of its own. Any thread may call it. It must outlive every Reply.
class Listener {
 public:
  /// Starts to serve. Throws Error if it cannot listen.
  Listener(ListenerOptions options, Handler& handler);
  ~Listener();

  std::string url() const;
  std::size_t connections() const noexcept;

  /// Stops accepting, and closes each connection once its request is answered.
  void drain();
  /// Whether drain() has nothing left to wait for.
  bool isDrained() const noexcept;
  /// Ends the threads. Later replies go nowhere.
  void stop() noexcept;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pyplex::server
