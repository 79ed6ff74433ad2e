// What /metrics shows. This interface keeps prometheus-cpp to one file.
// A `code` is the value of the label of that name: a response's HTTP status.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::server {

/// One model's counts, over all its versions. Any thread may add to them.
class ModelMetrics {
 public:
  virtual ~ModelMetrics() = default;
  virtual void observeRequest(int code, double seconds) = 0;
  virtual void observeBatch(std::size_t rows) = 0;
  virtual void countLoad(bool succeeded) = 0;
};

/// Where the time of one loaded version's calls goes. Any thread may use it.
class CallMetrics {
 public:
  struct Histograms;

  CallMetrics();
  ~CallMetrics();

  void observe(double queuedSeconds, double ranSeconds);
  const Histograms& histograms() const noexcept { return *histograms_; }

 private:
  std::unique_ptr<Histograms> histograms_;
};

struct PoolStats {
  PoolStats& operator+=(const PoolStats& other) noexcept;

  // Right now:
  std::size_t idle = 0, busy = 0, stuck = 0, requests = 0;
  // Since the start:
  std::uint64_t replacements = 0, crashes = 0, compiledCalls = 0, eagerFallbacks = 0;
};

/// The figures that are read when /metrics is asked for.
struct Snapshot {
  struct Heap {
    std::string python;
    std::int64_t pool;
    std::size_t interpreter, bytes;
  };
  struct Version {
    std::string model, version;
    QueueStats queue;
    std::shared_ptr<const CallMetrics> calls;
  };
  std::map<std::string, bool> readiness;
  std::map<std::string, bool> failedLoads;
  /// By Python.
  std::map<std::string, PoolStats> pools;
  std::size_t bodyBytes;
  std::size_t responseBytes;
  /// Those that serve.
  std::vector<Version> versions;
  std::vector<Heap> heaps{};
};

/// Any thread may use it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  std::shared_ptr<ModelMetrics> forModel(const std::string& name);
  /// Removes the series of the models whose ModelMetrics nobody holds.
  void dropUnused();
  void countResponse(int code);
  /// Counts a gRPC call that has ended, by the name of its status.
  void countRpc(std::string_view status);

  /// In Prometheus's text format.
  std::string render(const Snapshot& now) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pyplex::server
