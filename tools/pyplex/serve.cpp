// pyplex serve: the inference server.

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "server/models/layout.h"
#include "server/server.h"
#include "server/support/log.h"
#include "server/support/text.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kTokenVariable = "PYPLEX_TOKEN";
constexpr bool kAllowsZero = true;
constexpr std::size_t kInterpretersPerNetworkThread = 4;

/// One for each core, but no more than a small container's memory allows.
std::size_t defaultInterpreters() { return std::min(usableCores(), std::size_t{8}); }

/// Small enough that sums of these cannot overflow.
std::size_t bytesIn(std::size_t mib) { return std::min(mib, SIZE_MAX >> 24) << 20; }

class ServeCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.describe("serve", "Serve models over HTTP, with the Open Inference Protocol",
                    "Example: pyplex serve --model resnet=resnet.pt\n"
                    "SIGHUP reloads the models that have changed, and SIGTERM drains.");
    syntax.option({"--model", "NAME=PATH", "A model's file, or its folder of versions. Repeatable"},
                  models_);
    syntax.option({"--model-repository", "DIR", "Serve every model in this folder"},
                  options_.repository);
    options_.pool.interpreters = defaultInterpreters();
    declarePool(syntax, options_.pool);
    syntax.option({"--host", "HOST", "The address to listen on (default: 127.0.0.1)"},
                  options_.host);
    syntax.option({"--port", "PORT", "The port, or 0 for any free one (default: 8000)"}, port_);
    syntax.option(
        {"--token-file", "FILE", "Ask for this bearer token (default: $PYPLEX_TOKEN, if set)"},
        tokenFile_);
    syntax.flag("--allow-load", "Let clients load and unload these models", options_.allowLoad);
    syntax.option({"--poll", "SECONDS", "Look for new and changed models this often", kAllowsZero},
                  options_.pollInterval);
    declareLimits(syntax);
    syntax.option({"--network-threads", "N", "Threads for HTTP (default: 1 for 4 interpreters)"},
                  networkThreads_);
    syntax.option({"--log-level", "LEVEL", "debug, info (the default), warning or error"},
                  logLevel_);
  }

  int run() override {
    readModels();
    readToken();
    const char* last = port_.data() + port_.size();
    const auto [end, error] = std::from_chars(port_.data(), last, options_.port);
    if (error != std::errc() || end != last) {
      throw UsageError("--port needs a number from 0 to 65535, not '" + port_ + "'");
    }
    if (options_.host.empty()) throw UsageError("--host needs an address");
    const std::optional<LogLevel> level = server::logLevelNamed(logLevel_);
    if (!level) {
      throw UsageError("--log-level needs debug, info, warning or error, not '" + logLevel_ + "'");
    }
    options_.logLevel = *level;
    for (const std::size_t threads : {options_.pool.interpreters, networkThreads_}) {
      if (threads > 4096) throw UsageError("-n and --network-threads may be at most 4096");
    }
    options_.networkThreads =
        networkThreads_ > 0 ? networkThreads_
                            : 1 + (options_.pool.interpreters - 1) / kInterpretersPerNetworkThread;
    options_.maxBodyBytes = bytesIn(maxBodyMib_);
    options_.maxTotalBodyBytes = bytesIn(maxTotalBodyMib_);
    return server::serve(options_);
  }

 private:
  void declareLimits(Syntax& syntax) {
    syntax.option({"--request-timeout", "SECONDS", "For a request, with its time in the queue"},
                  options_.requestTimeout);
    syntax.option({"--load-timeout", "SECONDS", "For loading and warming a model"},
                  options_.loadTimeout);
    syntax.option({"--idle-timeout", "SECONDS", "For a connection that makes no progress"},
                  options_.idleTimeout);
    syntax.option(
        {"--max-queue", "N", "Requests that may wait, before the answer is 503", kAllowsZero},
        options_.maxQueue);
    syntax.option({"--max-body-mib", "N", "The largest body, also once decompressed"}, maxBodyMib_);
    syntax.option({"--max-total-body-mib", "N", "All bodies in flight, before the answer is 503"},
                  maxTotalBodyMib_);
    syntax.option({"--drain-delay", "SECONDS", "After SIGTERM, accept connections for this long",
                   kAllowsZero},
                  options_.drainDelay);
    syntax.option({"--drain-timeout", "SECONDS", "And then wait this long for open requests"},
                  options_.drainTimeout);
    syntax.option({"--replace-after", "SECONDS", "Replace an interpreter that is stuck this long",
                   kAllowsZero},
                  options_.replaceAfter);
    syntax.option({"--max-replacements", "N", "And do so at most this often", kAllowsZero},
                  options_.maxReplacements);
  }

  void readModels() {
    if (models_.empty() && options_.repository.empty()) {
      throw UsageError("give --model NAME=PATH or --model-repository DIR");
    }
    for (const std::string& argument : models_) {
      std::string_view path = argument;
      const std::string name(server::takeUntil(path, '='));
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

  void readToken() {
    const char* variable = std::getenv(kTokenVariable);
    if (tokenFile_.empty() && variable == nullptr) return;
    const std::string text = tokenFile_.empty() ? variable : readFile(tokenFile_);
    const std::string_view token = server::trimmed(server::withoutByteOrderMark(text));
    if (token.empty() ||
        !std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c <= '~'; })) {
      throw UsageError((tokenFile_.empty() ? kTokenVariable : tokenFile_) +
                       " must hold one token, of ASCII characters and with no spaces");
    }
    options_.token = token;
    // Models, and the programs that they start, have no use for it.
    unsetenv(kTokenVariable);
  }

  server::ServerOptions options_;
  std::vector<std::string> models_;
  std::string port_ = std::to_string(options_.port);
  std::string tokenFile_;
  std::string logLevel_ = "info";
  std::size_t maxBodyMib_ = options_.maxBodyBytes >> 20;
  std::size_t maxTotalBodyMib_ = options_.maxTotalBodyBytes >> 20;
  std::size_t networkThreads_ = 0;
};

}  // namespace

std::unique_ptr<Command> makeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace pyplex::tools
