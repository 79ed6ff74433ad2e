// The server's settings.
#pragma once

#include <pyplex/options.h>
#include <pyplex/package.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pyplex::server {

/// What happens when native code crashes in an interpreter.
enum class OnCrash : std::uint8_t { Exit, Drain, Replace };

/// The paths of PEM files. With no certificate there is no TLS.
struct TlsOptions {
  std::string certificate;
  std::string key;
  /// If it is given, each client needs a certificate that one of these has signed.
  std::string clientAuthorities;
};

/// Times are in seconds.
struct ServerOptions {
  /// How many calls a pool runs at once.
  std::size_t sessions() const noexcept { return pool.interpreters * pool.sessionsPerInterpreter; }

  /// The path of each model, by its name.
  std::map<std::string, std::string> models;
  std::string repository;
  /// How often to look for changed files. 0 means only on SIGHUP.
  double pollInterval = 0;
  /// How long changed files must stay as they are before they are loaded.
  double settleTime = 2;
  bool allowLoad = false;
  /// Whether to refuse a name that is not the model's, and not to bind by order.
  bool strictNames = false;
  /// Whether the models' files may appear only after the server has started.
  bool awaitsFiles = false;
  /// For every model, besides what its configuration says.
  std::vector<std::string> imports;
  bool trustRemoteCode = false;

  /// For each Python environment. A model's configuration may name another `python`.
  InterpreterOptions pool;
  /// For each model whose configuration does not say. An empty member means as it was saved.
  Placement placement;
  std::size_t maxQueue = 1024;
  double requestTimeout = 60;
  double loadTimeout = 600;
  double replaceAfter = 10;
  std::size_t maxReplacements = 8;
  OnCrash onCrash = OnCrash::Exit;
  std::size_t maxCrashes = 16;

  std::string host = "127.0.0.1";
  std::uint16_t port = 8000;
  /// Empty means no gRPC.
  std::optional<std::uint16_t> grpcPort;
  TlsOptions tls;
  std::size_t networkThreads = 1;
  /// The bearer token that clients must send. Empty means that they need none.
  std::string token;
  std::size_t maxBodyBytes = std::size_t{256} << 20;
  std::size_t maxTotalBodyBytes = std::size_t{4096} << 20;
  double idleTimeout = 75;
  /// Bytes a second, for a body or a response. 0 means that any progress is enough.
  std::size_t minRate = std::size_t{16} << 10;
  double drainDelay = 0;
  double drainTimeout = 90;

  LogLevel logLevel = LogLevel::Info;
};

}  // namespace pyplex::server
