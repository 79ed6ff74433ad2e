// TLS. This interface keeps OpenSSL to one file, and knows nothing of the event loop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"
#include "server/options.h"

struct ssl_ctx_st;
struct ssl_st;

namespace pyplex::server {

/// The server's side of one connection. It never waits, and makes its handshake on the first read.
class TlsSession {
 public:
  enum class Outcome : std::uint8_t {
    Done,
    /// Make the same call again, once the socket is readable or writable.
    WantsRead,
    WantsWrite,
    Closed,
    /// The client's first byte is not TLS's. Nothing has been taken from the socket.
    NotTls,
  };
  struct Result {
    Outcome outcome;
    std::size_t count = 0;
  };

  /// `socket` must not block, and must outlive this object.
  TlsSession(ssl_ctx_st& context, int socket);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  /// Tells the client that nothing follows, if the socket has room for that.
  ~TlsSession();

  Result read(std::span<char> room);
  Result write(std::string_view bytes);

 private:
  template <typename Step>
  Result repeat(std::size_t size, Step step);

  ssl_st* const ssl_;
  bool hasSeenTls_ = false;
  bool hasFailed_ = false;
};

/// The certificate, its key and the clients' authorities. Any thread may use it.
class TlsCredentials {
 public:
  /// Throws an Error that names the file at fault.
  explicit TlsCredentials(TlsOptions files);

  /// Reads the files again, for new connections. If it throws, the old contents stay in use.
  void reload();
  std::unique_ptr<TlsSession> accept(int socket) const;

  // grpc++ changes its certificate only by watching files. So it is given these, which are copies
  // in memory of what reload() has last accepted. The first has both the certificate and the key.
  std::string identityPath() const;
  /// Empty if clients need no certificate.
  std::string authoritiesPath() const;

 private:
  const TlsOptions files_;
  /// Guards the rest.
  mutable std::mutex mutex_;
  std::shared_ptr<ssl_ctx_st> context_;
  base::FileDescriptor identity_;
  base::FileDescriptor authorities_;
};

}  // namespace pyplex::server
