#include "server/server.h"

#include <pyplex/errors.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "server/api.h"
#include "server/http/listener.h"
#include "server/support/log.h"
#include "server/support/signals.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

using Event = Signals::Event;

constexpr std::chrono::milliseconds kTick{100};
constexpr std::chrono::milliseconds kDrainTick{10};
constexpr rlim_t kMostConnections = 16384;

/// Raises the limit on descriptors as far as needed, and keeps a quarter of them for the models.
std::size_t connectionLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, 2 * kMostConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min(kMostConnections, limit.rlim_cur / 4 * 3);
}

class Server {
 public:
  explicit Server(const ServerOptions& options) : options_(options) {
    environments_.emplace(options);
    registry_.emplace(options, *environments_, metrics_);
    api_.emplace(
        Api::Parts{options, metrics_, bodies_, *environments_, *registry_, workers_, loader_});
    // It listens first, so that probes are answered while the models load.
    listener_.emplace(
        ListenerOptions{options.host, options.port, options.networkThreads, connectionLimit(),
                        options.maxBodyBytes, bodies_, fromSeconds(options.idleTimeout)},
        *api_);
    log(LogLevel::Info, "listening", {{"url", listener_->url()}, {"version", version()}});
  }

  ~Server() {
    listener_->stop();
    for (Workers* threads : {&loader_, &watchdog_, &workers_}) threads->stop();
    // The interpreters end before the listener, to which their last replies go.
    registry_.reset();
    environments_.reset();
  }

  int run() {
    loader_.post([this] { loadAtStart(); });
    Clock::time_point lastRefresh = Clock::now();
    bool wantsRefresh = false;
    while (!failedToStart_) {
      const Event event = signals_.wait(kTick);
      if (event == Event::Stop) return stop();
      wantsRefresh =
          wantsRefresh || event == Event::Reload ||
          (options_.pollInterval > 0 && secondsSince(lastRefresh) >= options_.pollInterval);
      if (wantsRefresh && !isRefreshQueued_.exchange(true)) {
        loader_.post([this] { refresh(); });
        lastRefresh = Clock::now();
        wantsRefresh = false;
      }
      if (watchdog_.unfinished() > 0) continue;
      watchdog_.post([this] {
        for (Environment* environment : environments_->all()) environment->replaceStuck();
      });
    }
    return leave(EXIT_FAILURE);
  }

 private:
  void loadAtStart() {
    try {
      for (const auto& [name, path] : options_.models) registry_->load(name);
    } catch (const std::exception& error) {
      log(LogLevel::Error, "start_failed", {{"error", error.what()}});
      failedToStart_ = true;
      return;
    }
    refresh();
    const std::map<std::string, bool> models = registry_->readiness();
    const std::int64_t ready =
        std::count_if(models.begin(), models.end(), [](const auto& is) { return is.second; });
    const std::int64_t failed = std::ssize(models) - ready;
    log(failed > 0 || ready == 0 ? LogLevel::Warning : LogLevel::Info, "started",
        {{"url", listener_->url()}, {"models_ready", ready}, {"models_failed", failed}});
  }

  void refresh() {
    isRefreshQueued_ = false;
    try {
      registry_->refresh();
    } catch (const Error& error) {
      log(LogLevel::Error, "scan_failed", {{"error", error.what()}});
    }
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

  int stop() {
    log(LogLevel::Info, "draining");
    api_->announceStop();
    waitFor(options_.drainDelay, [] { return false; });
    listener_->drain();
    if (waitFor(options_.drainTimeout, [this] { return listener_->isDrained(); })) {
      log(LogLevel::Info, "stopped");
      return leave(EXIT_SUCCESS);
    }
    log(LogLevel::Error, "drain_cut_short",
        {{"connections", static_cast<std::int64_t>(listener_->connections())}});
    exitNow(EXIT_FAILURE);
  }

  /// Finalising the interpreters runs their atexit handlers and flushes their output, but that
  /// cannot wait for a load or for a stuck call.
  int leave(int status) {
    listener_->stop();
    const bool isQuiet = waitFor(1, [this] {
      const std::vector<Environment*> all = environments_->all();
      return loader_.unfinished() + watchdog_.unfinished() == 0 &&
             std::all_of(all.begin(), all.end(), [](const Environment* one) {
               return one->admitted() + one->manager().stats().busy == 0;
             });
    });
    if (!isQuiet) exitNow(status);
    return status;
  }

  [[noreturn]] static void exitNow(int status) {
    std::fflush(stderr);
    std::_Exit(status);
  }

  const ServerOptions& options_;
  const Signals signals_;
  std::atomic<bool> failedToStart_{false};
  std::atomic<bool> isRefreshQueued_{false};
  bool isHurried_ = false;

  Metrics metrics_;
  BodyBudget bodies_{options_.maxTotalBodyBytes};
  std::optional<Environments> environments_;
  std::optional<Registry> registry_;
  Workers workers_{std::max<std::size_t>(2, options_.pool.interpreters)};
  Workers loader_{1};
  Workers watchdog_{1};
  std::optional<Api> api_;
  std::optional<Listener> listener_;
};

}  // namespace

int serve(const ServerOptions& options) {
  setLogLevel(options.logLevel);
  return Server(options).run();
}

}  // namespace pyplex::server
