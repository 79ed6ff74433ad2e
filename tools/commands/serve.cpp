// pyplex serve: the inference server.

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/text.h"
#include "server/repository/files.h"
#include "server/server.h"
#include "server/telemetry/log.h"
#include "tools/cli/options.h"
#include "tools/cli/placement_options.h"
#include "tools/commands/commands.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kServeDetails = R"(Examples:
  pyplex serve --model embed=hf:sentence-transformers/all-MiniLM-L6-v2
  pyplex serve --model mine=model.py --model resnet=resnet.pt
SIGHUP reloads the certificate and the models that have changed or failed. SIGTERM drains.)";

constexpr const char* kTokenVariable = "PYPLEX_TOKEN";
constexpr std::size_t kSessionsPerNetworkThread = 4;

/// One for each core, but no more than a small container's memory allows.
std::size_t defaultInterpreters() { return std::min(usableCores(), std::size_t{8}); }

/// Capped, so that the sum of a few such limits cannot overflow.
std::size_t bytesIn(std::size_t mib) { return std::min(mib, SIZE_MAX >> 24) << 20; }

std::uint16_t portIn(const std::string& text, const std::string& option) {
  std::uint16_t port = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, port);
  if (error == std::errc() && end == last) return port;
  throw UsageError(option + " needs a number from 0 to 65535, not '" + text + "'");
}

class ServeCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("serve")
        ->description("Serve models over HTTP and gRPC, with the Open Inference Protocol")
        ->footer(kServeDetails);
    addRepeatable(app, "--model", models_, "A model's file, its folder, or hf:NAME. Repeatable")
        ->type_name("NAME=PATH");
    app.add_option("--model-repository", options_.repository, "Serve every model in this folder")
        ->type_name("DIR");
    addCodeOptions(app, options_.imports, options_.trustRemoteCode);
    options_.pool.interpreters = defaultInterpreters();
    addPoolOptions(app, options_.pool);
    addSessions(app, options_.pool);
    addPlacement(app, options_.placement);
    app.add_option("--host", options_.host, "The address to listen on (default: 127.0.0.1)")
        ->type_name("HOST");
    app.add_option("--port", port_, "The port, or 0 for any free one (default: 8000)")
        ->type_name("PORT");
    app.add_option("--grpc-port", grpcPort_,
                   "Serve gRPC too, on this port or with 0 on any free one")
        ->type_name("PORT");
    declareTls(app);
    app.add_option("--token-file", tokenFile_,
                   "Ask for this bearer token (default: $PYPLEX_TOKEN, if set)")
        ->type_name("FILE");
    app.add_flag("--allow-load", options_.allowLoad, "Let clients load and unload these models");
    app.add_flag("--strict-names", options_.strictNames,
                 "Refuse inputs and parameters that do not have the model's names");
    addSeconds(app, "--poll", options_.pollInterval, "Look for new and changed models this often",
               Zero::Allowed);
    addSeconds(app, "--settle-time", options_.settleTime,
               "Changed files must stay as they are for this long", Zero::Allowed);
    declareLimits(app);
    addCount(app, "--network-threads", networkThreads_,
             "Threads for each protocol (default: 1 for 4 sessions)");
    app.add_option("--log-level", logLevel_, "debug, info (the default), warning or error")
        ->type_name("LEVEL");
  }

  int run() override {
    readModels();
    readToken();
    readOnCrash();
    options_.port = portIn(port_, "--port");
    if (grpcPort_) options_.grpcPort = portIn(*grpcPort_, "--grpc-port");
    // KServe sets this when the model comes from an OCI image, in a container that starts later.
    const char* initMode = std::getenv("MODEL_INIT_MODE");
    options_.awaitsFiles = initMode != nullptr && std::string_view(initMode) == "async";
    if (options_.host.empty()) throw UsageError("--host needs an address");
    const std::optional<LogLevel> level = server::logLevelNamed(logLevel_);
    if (!level) {
      throw UsageError("--log-level needs debug, info, warning or error, not '" + logLevel_ + "'");
    }
    options_.logLevel = *level;
    for (const std::size_t threads : {options_.pool.interpreters, networkThreads_}) {
      if (threads > 4096) throw UsageError("-n and --network-threads may be at most 4096");
    }
    if (options_.pool.sessionsPerInterpreter > 4096 / options_.pool.interpreters) {
      throw UsageError("-n times --sessions may be at most 4096");
    }
    options_.networkThreads = networkThreads_ > 0
                                  ? networkThreads_
                                  : 1 + (options_.sessions() - 1) / kSessionsPerNetworkThread;
    options_.maxBodyBytes = bytesIn(maxBodyMib_);
    options_.maxTotalBodyBytes = bytesIn(maxTotalBodyMib_);
    options_.minRate = bytesIn(minRateKib_) >> 10;
    return server::serve(options_);
  }

 private:
  void declareTls(CLI::App& app) {
    server::TlsOptions& tls = options_.tls;
    app.add_option("--tls-cert", tls.certificate, "Use TLS, with this certificate and its chain")
        ->type_name("FILE");
    app.add_option("--tls-key", tls.key, "The certificate's private key")->type_name("FILE");
    app.add_option("--tls-client-ca", tls.clientAuthorities,
                   "Ask each client for a certificate from one of these")
        ->type_name("FILE");
    app.parse_complete_callback([&app, &tls] {
      const bool wantsTls =
          app.count("--tls-cert") + app.count("--tls-key") + app.count("--tls-client-ca") > 0;
      // An empty name, as from an unset variable, must not turn a protection off.
      if (wantsTls && (tls.certificate.empty() || tls.key.empty() ||
                       tls.clientAuthorities.empty() != (app.count("--tls-client-ca") == 0))) {
        throw CLI::ValidationError(
            "TLS needs both --tls-cert and --tls-key, and no empty file name");
      }
    });
  }

  void declareLimits(CLI::App& app) {
    addSeconds(app, "--request-timeout", options_.requestTimeout,
               "For a request, with its time in the queue");
    addSeconds(app, "--load-timeout", options_.loadTimeout,
               "For loading or warming a model in an interpreter");
    addSeconds(app, "--idle-timeout", options_.idleTimeout,
               "For a connection that makes no progress");
    addCount(app, "--min-rate-kib", minRateKib_, "KiB a second, for a body or a response",
             Zero::Allowed);
    addCount(app, "--max-queue", options_.maxQueue,
             "Requests that may wait, before the answer is 503", Zero::Allowed);
    addCount(app, "--max-body-mib", maxBodyMib_, "The largest body, also once decompressed");
    addCount(app, "--max-total-body-mib", maxTotalBodyMib_,
             "All bodies in flight each way, before the answer is 503");
    addSeconds(app, "--drain-delay", options_.drainDelay,
               "After SIGTERM, accept connections for this long", Zero::Allowed);
    addSeconds(app, "--drain-timeout", options_.drainTimeout,
               "And then wait this long for open requests");
    addSeconds(app, "--replace-after", options_.replaceAfter,
               "Replace an interpreter that is stuck this long", Zero::Allowed);
    addCount(app, "--max-replacements", options_.maxReplacements,
             "And keep at most this many stuck ones", Zero::Allowed);
    app.add_option("--on-crash", onCrash_,
                   "If native code crashes: exit (the default), drain or replace")
        ->type_name("ACTION");
    addCount(app, "--max-crashes", options_.maxCrashes,
             "Replace this many interpreters, then drain", Zero::Allowed);
  }

  void readModels() {
    if (models_.empty() && options_.repository.empty()) {
      throw UsageError("give --model NAME=PATH or --model-repository DIR");
    }
    for (const std::string& argument : models_) {
      std::string_view path = argument;
      const std::string name(base::takeUntil(path, '='));
      if (path.empty() || !server::isModelName(name)) {
        throw UsageError("--model needs NAME=PATH, with no slash in the name, not '" + argument +
                         "'");
      }
      while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
      if (!options_.models.emplace(name, path).second) {
        throw UsageError("--model names '" + name + "' twice");
      }
    }
  }

  void readOnCrash() {
    using enum server::OnCrash;
    if (onCrash_ != "exit" && onCrash_ != "drain" && onCrash_ != "replace") {
      throw UsageError("--on-crash needs exit, drain or replace, not '" + onCrash_ + "'");
    }
    options_.onCrash = onCrash_ == "exit" ? Exit : onCrash_ == "drain" ? Drain : Replace;
  }

  void readToken() {
    const char* variable = std::getenv(kTokenVariable);
    if (tokenFile_.empty() && variable == nullptr) return;
    const std::string text = tokenFile_.empty() ? variable : readFile(tokenFile_);
    const std::string_view token = base::trimmed(base::withoutByteOrderMark(text));
    if (token.empty() ||
        !std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c <= '~'; })) {
      throw UsageError((tokenFile_.empty() ? kTokenVariable : tokenFile_) +
                       " must hold one token, of ASCII characters and with no spaces");
    }
    options_.token = token;
    // Keep the secret from the models, and from the programs that they start.
    unsetenv(kTokenVariable);
  }

  server::ServerOptions options_;
  std::vector<std::string> models_;
  std::string port_ = std::to_string(options_.port);
  std::optional<std::string> grpcPort_;
  std::string tokenFile_;
  std::string logLevel_ = "info";
  std::string onCrash_ = "exit";
  std::size_t maxBodyMib_ = options_.maxBodyBytes >> 20;
  std::size_t maxTotalBodyMib_ = options_.maxTotalBodyBytes >> 20;
  std::size_t minRateKib_ = options_.minRate >> 10;
  std::size_t networkThreads_ = 0;
};

}  // namespace

std::unique_ptr<Command> makeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace pyplex::tools
