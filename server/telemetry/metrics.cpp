#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <atomic>
#include <mutex>
#include <set>

#include "base/kernel_files.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;

constexpr int kSuccess = 200;

Histogram::BucketBoundaries timeBuckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
          0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30,    60};
}

}  // namespace

struct CallMetrics::Histograms {
  Histogram waits{timeBuckets()};
  Histogram runs{timeBuckets()};
};

CallMetrics::CallMetrics() : histograms_(std::make_unique<Histograms>()) {}
CallMetrics::~CallMetrics() = default;

void CallMetrics::observe(double queuedSeconds, double ranSeconds) {
  histograms_->waits.Observe(queuedSeconds);
  histograms_->runs.Observe(ranSeconds);
}

namespace {

template <typename Builder>
auto& declare(prometheus::Registry& registry, Builder builder, const char* name, const char* help) {
  return builder.Name(name).Help(help).Register(registry);
}

struct Families {
  prometheus::Registry registry;
  Family<Counter>& responses =
      declare(registry, prometheus::BuildCounter(), "pyplex_http_responses_total",
              "Responses to all HTTP requests, by status.");
  Family<Counter>& rpcs = declare(registry, prometheus::BuildCounter(), "pyplex_grpc_calls_total",
                                  "gRPC calls that have ended, by status.");
  Family<Counter>& requests =
      declare(registry, prometheus::BuildCounter(), "pyplex_inference_requests_total",
              "Inference requests for a loaded model, by status.");
  Family<Histogram>& durations =
      declare(registry, prometheus::BuildHistogram(), "pyplex_inference_duration_seconds",
              "From a request's last byte to its response, for those that succeeded.");
  Family<Histogram>& batches = declare(registry, prometheus::BuildHistogram(), "pyplex_batch_rows",
                                       "The rows in each dynamic batch.");
  Family<Counter>& loads = declare(registry, prometheus::BuildCounter(), "pyplex_model_loads_total",
                                   "Loads and reloads, by outcome.");
};

/// The series that one model has added to a family, which are removed with it.
template <typename Metric>
class OwnSeries {
 public:
  explicit OwnSeries(Family<Metric>& family) : family_(family) {}
  OwnSeries(const OwnSeries&) = delete;
  OwnSeries& operator=(const OwnSeries&) = delete;
  ~OwnSeries() {
    for (Metric* series : added_) family_.Remove(series);
  }

  template <typename... Settings>
  Metric& get(const prometheus::Labels& labels, Settings... settings) {
    const std::lock_guard lock(mutex_);
    return **added_.insert(&family_.Add(labels, std::move(settings)...)).first;
  }

 private:
  Family<Metric>& family_;
  /// Guards added_.
  std::mutex mutex_;
  std::set<Metric*> added_;
};

class ModelSeries final : public ModelMetrics {
 public:
  ModelSeries(Families& families, const std::string& name)
      : name_(name),
        requests_(families.requests),
        loads_(families.loads),
        allDurations_(families.durations),
        batches_(families.batches),
        successes_(requests(kSuccess)),
        durations_(allDurations_.get({{"model", name_}}, timeBuckets())) {}

  void observeRequest(int code, double seconds) override {
    if (code != kSuccess) return requests(code).Increment();
    successes_.Increment();
    durations_.Observe(seconds);
  }

  void observeBatch(std::size_t rows) override {
    batches_.get({{"model", name_}}, Histogram::BucketBoundaries{1, 2, 4, 8, 16, 32, 64, 128, 256})
        .Observe(static_cast<double>(rows));
  }

  void countLoad(bool succeeded) override {
    loads_.get({{"model", name_}, {"outcome", succeeded ? "success" : "failure"}}).Increment();
  }

 private:
  Counter& requests(int code) {
    return requests_.get({{"model", name_}, {"code", std::to_string(code)}});
  }

  const std::string name_;
  OwnSeries<Counter> requests_;
  OwnSeries<Counter> loads_;
  OwnSeries<Histogram> allDurations_;
  OwnSeries<Histogram> batches_;
  // Finding a series by its labels is slow, so those that every request needs are kept here.
  Counter& successes_;
  Histogram& durations_;
};

void addVersions(prometheus::Registry& registry, const std::vector<Snapshot::Version>& versions) {
  const auto add = [&](auto builder, const char* name, const char* help, auto figure) {
    auto& family = declare(registry, builder, name, help);
    for (const Snapshot::Version& each : versions) {
      family.Add({{"model", each.model}, {"version", each.version}})
          .Increment(static_cast<double>(each.queue.*figure));
    }
  };
  add(prometheus::BuildGauge(), "pyplex_model_queue_depth", "Requests that have not started.",
      &QueueStats::queued);
  add(prometheus::BuildGauge(), "pyplex_open_streams", "Streams that are open.",
      &QueueStats::openStreams);
  add(prometheus::BuildCounter(), "pyplex_requests_shed_total",
      "Requests that were refused because they could not have finished in time.",
      &QueueStats::shed);
  add(prometheus::BuildCounter(), "pyplex_requests_cancelled_total",
      "Requests whose client went away.", &QueueStats::cancelled);
  add(prometheus::BuildCounter(), "pyplex_batch_reruns_total",
      "Times that part of a batch had to run again.", &QueueStats::reruns);
}

/// These histograms belong to the versions and to no registry, so that they go when a version does.
void addCallTimes(std::vector<prometheus::MetricFamily>& families,
                  const std::vector<Snapshot::Version>& versions) {
  if (versions.empty()) return;
  const auto add = [&](const char* name, const char* help, auto histogram) {
    families.push_back({name, help, prometheus::MetricType::Histogram, {}});
    for (const Snapshot::Version& each : versions) {
      families.back().metric.push_back((each.calls->histograms().*histogram).Collect());
      families.back().metric.back().label = {{"model", each.model}, {"version", each.version}};
    }
  };
  add("pyplex_queue_duration_seconds",
      "The wait for a batch and an interpreter, for the requests that ran.",
      &CallMetrics::Histograms::waits);
  add("pyplex_compute_duration_seconds", "The time in an interpreter, for the requests that ran.",
      &CallMetrics::Histograms::runs);
}

void addProcess(prometheus::Registry& registry) {
  const std::string status = base::readKernelFile("/proc/self/status");
  const auto addMemory = [&](const char* name, const char* help, const char* key) {
    if (const auto kib = base::numberAfter(status, key)) {
      declare(registry, prometheus::BuildGauge(), name, help)
          .Add({})
          .Set(static_cast<double>(*kib * 1024));
    }
  };
  addMemory("process_resident_memory_bytes",
            "Resident memory. It counts shared code and weights once for each mapping.", "VmRSS:");
  addMemory("pyplex_anonymous_memory_bytes",
            "The resident memory that no file backs: heaps, stacks and buffers.", "RssAnon:");
  declare(registry, prometheus::BuildCounter(), "pyplex_log_lines_dropped_total",
          "Lines of the log that standard error did not take.")
      .Add({})
      .Increment(static_cast<double>(droppedLogLines()));
}

std::vector<prometheus::MetricFamily> collect(const Snapshot& now) {
  prometheus::Registry registry;
  auto& ready = declare(registry, prometheus::BuildGauge(), "pyplex_model_ready",
                        "1 if the model can serve, else 0.");
  auto& interpreters =
      declare(registry, prometheus::BuildGauge(), "pyplex_interpreters", "Interpreters, by state.");
  auto& requests = declare(registry, prometheus::BuildGauge(), "pyplex_requests_in_flight",
                           "Inference requests that are waiting or running.");
  auto& replacements =
      declare(registry, prometheus::BuildCounter(), "pyplex_interpreter_replacements_total",
              "Attempts to replace a stuck or crashed interpreter.");
  auto& crashes = declare(registry, prometheus::BuildCounter(), "pyplex_interpreter_crashes_total",
                          "Crashes that the server has outlived.");
  auto& regions = declare(registry, prometheus::BuildCounter(), "pyplex_region_calls_total",
                          "Calls of optimised models' compiled modules, by how they ran.");
  declare(registry, prometheus::BuildGauge(), "pyplex_request_body_bytes",
          "What the bodies of the requests in flight count against their limit.")
      .Add({})
      .Set(static_cast<double>(now.bodyBytes));
  declare(registry, prometheus::BuildGauge(), "pyplex_response_body_bytes",
          "What the responses that clients have not read count against their limit.")
      .Add({})
      .Set(static_cast<double>(now.responseBytes));
  auto& heaps = declare(registry, prometheus::BuildGauge(), "pyplex_interpreter_heap_bytes",
                        "What an interpreter has allocated and not freed.");
  for (const Snapshot::Heap& heap : now.heaps) {
    heaps
        .Add({{"python", heap.python},
              {"pool", std::to_string(heap.pool)},
              {"interpreter", std::to_string(heap.interpreter)}})
        .Set(static_cast<double>(heap.bytes));
  }
  for (const auto& [name, isReady] : now.readiness) ready.Add({{"model", name}}).Set(isReady);
  auto& failed = declare(registry, prometheus::BuildGauge(), "pyplex_model_load_failed",
                         "1 if a version failed in the model's latest load, else 0.");
  for (const auto& [name, hasFailed] : now.failedLoads)
    failed.Add({{"model", name}}).Set(hasFailed);
  for (const auto& [python, pool] : now.pools) {
    for (const auto& [state, count] :
         {std::pair("idle", pool.idle), {"busy", pool.busy}, {"stuck", pool.stuck}}) {
      interpreters.Add({{"python", python}, {"state", state}}).Set(static_cast<double>(count));
    }
    requests.Add({{"python", python}}).Set(static_cast<double>(pool.requests));
    replacements.Add({{"python", python}}).Increment(static_cast<double>(pool.replacements));
    crashes.Add({{"python", python}}).Increment(static_cast<double>(pool.crashes));
    for (const auto& [mode, count] :
         {std::pair{"compiled", pool.compiledCalls}, {"eager", pool.eagerFallbacks}}) {
      regions.Add({{"python", python}, {"mode", mode}}).Increment(static_cast<double>(count));
    }
  }
  addVersions(registry, now.versions);
  addProcess(registry);
  std::vector<prometheus::MetricFamily> families = registry.Collect();
  addCallTimes(families, now.versions);
  return families;
}

}  // namespace

struct Metrics::State {
  Families families;
  Counter& successes = families.responses.Add({{"code", std::to_string(kSuccess)}});
  Counter& successfulRpcs = families.rpcs.Add({{"status", "OK"}});
  /// Guards models.
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<ModelSeries>> models;
};

PoolStats& PoolStats::operator+=(const PoolStats& other) noexcept {
  idle += other.idle;
  busy += other.busy;
  stuck += other.stuck;
  requests += other.requests;
  replacements += other.replacements;
  crashes += other.crashes;
  compiledCalls += other.compiledCalls;
  eagerFallbacks += other.eagerFallbacks;
  return *this;
}

Metrics::Metrics() : state_(std::make_unique<State>()) {}
Metrics::~Metrics() = default;

std::shared_ptr<ModelMetrics> Metrics::forModel(const std::string& name) {
  const std::lock_guard lock(state_->mutex);
  std::shared_ptr<ModelSeries>& series = state_->models[name];
  if (!series) series = std::make_shared<ModelSeries>(state_->families, name);
  return series;
}

void Metrics::dropUnused() {
  const std::lock_guard lock(state_->mutex);
  std::erase_if(state_->models, [](const auto& named) {
    const bool isUnused = named.second.use_count() <= 1;
    // use_count() is a relaxed load, and the last holder may have been on another thread.
    std::atomic_thread_fence(std::memory_order_acquire);
    return isUnused;
  });
}

void Metrics::countResponse(int code) {
  if (code == kSuccess) return state_->successes.Increment();
  state_->families.responses.Add({{"code", std::to_string(code)}}).Increment();
}

void Metrics::countRpc(std::string_view status) {
  if (status == "OK") return state_->successfulRpcs.Increment();
  state_->families.rpcs.Add({{"status", std::string(status)}}).Increment();
}

std::string Metrics::render(const Snapshot& now) const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(state_->families.registry.Collect()) +
         serializer.Serialize(collect(now));
}

}  // namespace pyplex::server
