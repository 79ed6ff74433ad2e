#include "server/server.h"

#include <pyplex/errors.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/model_paths.h"
#include "server/grpc/listener.h"
#include "server/http/listener.h"
#include "server/http/tls.h"
#include "server/kserve/api.h"
#include "server/seconds.h"
#include "server/signals.h"
#include "server/start_up.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

using Event = Signals::Event;

constexpr std::chrono::milliseconds kTick{100};
constexpr std::chrono::milliseconds kDrainTick{10};
/// How long the exit waits for a load or a gRPC call, which may never end.
constexpr std::chrono::seconds kBriefWait{1};
constexpr rlim_t kMaxHttpConnections = 16384;

struct ConnectionLimits {
  std::size_t http, grpc;
};

/// Raises the limit on descriptors as far as needed, and keeps a quarter of them for the models.
/// If gRPC is on, it gets a fifth of the rest.
ConnectionLimits connectionLimits(const ServerOptions& options) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, 2 * kMaxHttpConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t all = limit.rlim_cur / 4 * 3;
  const rlim_t grpc = options.grpcPort ? std::min(kMaxHttpConnections / 4, all / 5) : 0;
  return {.http = std::min(kMaxHttpConnections, all - grpc), .grpc = grpc};
}

/// Whether each path that the options name leads to something.
bool haveFilesArrived(const ServerOptions& options) {
  const auto isThere = [](const std::string& path) {
    return path.empty() || path.starts_with(base::kHubPrefix) || access(path.c_str(), F_OK) == 0;
  };
  return isThere(options.repository) &&
         std::ranges::all_of(options.models, [&](auto& named) { return isThere(named.second); });
}

[[noreturn]] void exitNow(int status) {
  flushLog();
  std::_Exit(status);
}

/// Puts the layers together. The main thread runs it, and only handles signals and timers.
class Server {
 public:
  /// It listens before any model loads, so that probes are answered meanwhile.
  explicit Server(const ServerOptions& options) : options_(options) {
    if (options.grpcPort) rpcs_ = listenForRpcs(service_, maxConnections_.grpc, tls_.get());
    const std::string grpc = rpcs_ ? rpcs_->address() : "";
    log(LogLevel::Info, "listening",
        {{"url", listener_.url()}, {"grpc", grpc}, {"version", version()}});
  }

  /// Ends the process if a thread is still running, since that thread could use the members.
  ~Server() {
    if (!shutDown()) exitNow(exitStatus_);
  }

  int run() {
    if (options_.awaitsFiles && !awaitFiles()) return drain();
    modelsStarting_ = models_.countAtStart();
    if (modelsStarting_ == 0) logStarted();
    models_.loadAtStart([this](const std::string& name, const std::exception_ptr& error) {
      noteFirstLoad(name, error);
    });
    while (!failedToStart_) {
      const Event event = signals_.wait(kTick);
      if (event == Event::Stop || pools_.hasLostInterpreter()) return drain();
      if (event == Event::Reload) {
        reloadTls();
        models_.refresh();
      }
      loggingExceptions([this] {
        models_.tick();
        pools_.tick();
      })();
    }
    return exitStatus_;
  }

 private:
  /// Returns false on a signal to stop. After the load timeout, the loads report what is missing.
  bool awaitFiles() {
    const Clock::time_point start = Clock::now();
    if (!haveFilesArrived(options_)) log(LogLevel::Info, "awaiting_files");
    while (!haveFilesArrived(options_) && secondsSince(start) < options_.loadTimeout) {
      const Event event = signals_.wait(kTick);
      if (event == Event::Stop) return false;
      if (event == Event::Reload) reloadTls();
    }
    models_.findAtStart();
    service_.isAwaitingFiles = false;
    return true;
  }

  void reloadTls() try {
    if (!tls_) return;
    tls_->reload();
    log(LogLevel::Info, "tls_reloaded");
  } catch (const std::exception& error) {
    log(LogLevel::Error, "tls_reload_failed", {{"error", error.what()}});
  }

  /// A model that --model names must serve some version, unless a client has unloaded it.
  void noteFirstLoad(const std::string& name, const std::exception_ptr& error) try {
    if (error && options_.models.contains(name) && models_.readiness().contains(name) &&
        models_.versionsOf(name).empty()) {
      std::rethrow_exception(error);
    }
    if (--modelsStarting_ == 0) logStarted();
  } catch (const std::exception& cause) {
    log(LogLevel::Error, "start_failed", {{"error", cause.what()}});
    failedToStart_ = true;
  }

  void logStarted() const {
    const std::map<std::string, bool> models = models_.readiness();
    const std::int64_t ready =
        std::count_if(models.begin(), models.end(), [](const auto& is) { return is.second; });
    const std::int64_t failed = std::ssize(models) - ready;
    log(failed > 0 || ready == 0 ? LogLevel::Warning : LogLevel::Info, "started",
        {{"url", listener_.url()}, {"models_ready", ready}, {"models_failed", failed}});
  }

  /// Returns whether `isOver` came true, before the time was up or another signal to stop came.
  template <typename Condition>
  bool waitFor(double seconds, Condition isOver) {
    const Clock::time_point start = Clock::now();
    while (!isOver()) {
      if (isHurried_ || secondsSince(start) >= seconds) return false;
      isHurried_ = signals_.wait(kDrainTick) == Event::Stop;
    }
    return true;
  }

  /// Answers the requests that have begun. If that is cut short, the process ends at once.
  /// Returns the exit status.
  int drain() {
    log(LogLevel::Info, "draining");
    service_.isStopping = true;
    waitFor(options_.drainDelay, [] { return false; });
    listener_.drain();
    if (rpcs_) rpcs_->drain();
    const auto isDrained = [this] {
      return (!rpcs_ || rpcs_->isDrained()) && listener_.isDrained();
    };
    if (!waitFor(options_.drainTimeout, isDrained)) {
      log(LogLevel::Error, "drain_cut_short",
          {{"connections", static_cast<std::int64_t>(listener_.connections())}});
      exitNow(EXIT_FAILURE);
    }
    log(LogLevel::Info, "stopped");
    return exitStatus_ = pools_.hasLostInterpreter() ? EXIT_FAILURE : EXIT_SUCCESS;
  }

  /// Asks every thread to end, and returns whether they all did in time. Finalising the
  /// interpreters runs their atexit handlers and flushes their output. The listener discards any
  /// late replies.
  bool shutDown() {
    listener_.stop();
    // The calls that this cancels end only with the work below, so they are waited for last.
    if (rpcs_) rpcs_->stop(Clock::now());
    workers_.queue()->clear();
    if (!models_.stopLoading(base::fromNow(kBriefWait))) return false;
    bool hasEnded = workers_.finish(base::fromNow(options_.pool.shutdownTimeout));
    hasEnded &= models_.stopDisposing(base::fromNow(options_.pool.shutdownTimeout));
    hasEnded &= pools_.shutDown();
    return hasEnded && (!rpcs_ || rpcs_->stop(base::fromNow(kBriefWait)));
  }

  const ServerOptions& options_;
  const Signals signals_;
  std::atomic<bool> failedToStart_{false};
  /// The models whose first load has not ended.
  std::atomic<std::size_t> modelsStarting_{0};
  /// Whether a second signal to stop has come.
  bool isHurried_ = false;
  int exitStatus_ = EXIT_FAILURE;

  Metrics metrics_;
  BodyBudget bodies_{options_.maxTotalBodyBytes};
  BodyBudget responses_{options_.maxTotalBodyBytes, "the responses that clients have not read"};
  InterpreterPools pools_{options_};
  ModelManager models_{options_, pools_, metrics_};
  base::TaskThreads workers_{std::max<std::size_t>(2, options_.sessions())};
  Service service_{options_, metrics_, bodies_, responses_, pools_, models_, *workers_.queue()};
  Api api_{service_};
  const std::unique_ptr<TlsCredentials> tls_ =
      options_.tls.certificate.empty() ? nullptr : std::make_unique<TlsCredentials>(options_.tls);
  const ConnectionLimits maxConnections_ = connectionLimits(options_);
  Listener listener_{{options_.host, options_.port, options_.networkThreads, maxConnections_.http,
                      options_.maxBodyBytes, bodies_, fromSeconds(options_.idleTimeout), responses_,
                      options_.minRate, drainLag(options_), tls_.get()},
                     api_};
  std::unique_ptr<RpcListener> rpcs_;
};

}  // namespace

int serve(ServerOptions options) {
  openStandardStreams();
  makePathsAbsolute(options);
  startLog(options.logLevel);
  const int status = Server(options).run();
  flushLog();
  return status;
}

}  // namespace pyplex::server
