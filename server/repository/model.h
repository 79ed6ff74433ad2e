// The one path from a request's tensors to a model's outputs, whatever the protocol.
#pragma once

#include <pyplex/batcher.h>

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/inference/binding.h"
#include "server/inference/outputs.h"
#include "server/inference/own_signature.h"
#include "server/pools/interpreter_pools.h"
#include "server/repository/files.h"
#include "server/repository/statistics.h"
#include "server/repository/token_counter.h"
#include "server/seconds.h"
#include "server/telemetry/metrics.h"

namespace pyplex::server {

/// One version of a model, loaded and warm in every interpreter. Any thread may use or drop it.
class Model {
 public:
  /// Receives a call's outputs or else its error, once. The outputs may alias a model's buffers, so
  /// they are only sure to stay as they are until it returns.
  using Done = std::function<void(Outputs outputs, const std::exception_ptr& error)>;

  /// Loads it. With `rolling`, it takes at most half of the interpreters at a time. Other
  /// models may be loading meanwhile. A timeout is a RequestError of the kind DeadlineExceeded.
  Model(std::string name, VersionFiles files, ModelConfig config, const ServerOptions& options,
        InterpreterPools& pools, std::shared_ptr<ModelMetrics> metrics, bool rolling);

  const std::string& name() const noexcept { return name_; }
  const VersionFiles& files() const noexcept { return files_; }
  PackageKind kind() const noexcept { return kind_; }
  InterpreterPool& pool() const noexcept { return *pool_; }
  ModelMetrics& metrics() const noexcept { return *metrics_; }
  CallMetrics& callMetrics() const noexcept { return *callMetrics_; }
  /// In seconds.
  double requestTimeout() const noexcept { return *config_.requestTimeout; }

  Statistics& statistics() const noexcept { return *statistics_; }
  /// In milliseconds since 1970.
  std::uint64_t loadedAt() const noexcept { return loadedAt_; }

  // What the configuration, the file, the annotations and the warm-up tell. No request changes it.
  const std::vector<TensorSpec>& inputs() const noexcept { return inputs_; }
  const std::vector<TensorSpec>& outputs() const noexcept { return outputs_; }
  /// Whether it is known to be a generator.
  bool yields() const noexcept { return yields_; }
  const std::optional<BatchingConfig>& batching() const noexcept { return config_.batching; }
  bool hasParameter(std::string_view name) const { return binder_.hasParameter(name); }
  const TokenCounter& tokenCounter() const noexcept { return tokenCounter_; }

  /// Throws RequestError if the inputs do not fit.
  Call bind(Inputs inputs, const Reserve& reserve);
  /// Returns at once. `done` must keep this model alive. If the call cannot be queued, it throws
  /// and never calls `done`.
  void infer(Call call, const CallOptions& options, Done done);
  /// The same for a generator. Any other result is the stream's one item.
  ResultStream stream(Call call, CallOptions options) const;
  Outputs outputsOfItem(const Value& item) const;
  /// Throws RequestError if the queue is full. The place must not outlive the model.
  InterpreterPool::Admission admit() { return pool_->admit(admitted_); }
  Snapshot::Version snapshot() const {
    return {name_, files_.version, callable_.queueStats(), callMetrics_};
  }

 private:
  /// Loads the model in one interpreter, which this thread holds.
  void load(const Package& package, LoadOptions options);
  void warmUp(const WarmUpOptions& options);
  BatcherOptions batcherOptions() const;
  /// selectOutputs for this model. It owns what it uses, since a batch may outlive the model.
  std::function<Value(const Value&)> selector() const;
  /// Logs the first few different warnings, since a client repeats its mistake in every request.
  void logOnce(const std::string& warning);

  const std::string name_;
  const VersionFiles files_;
  ModelConfig config_;
  PoolUse pool_;
  const std::shared_ptr<ModelMetrics> metrics_;
  const std::shared_ptr<CallMetrics> callMetrics_ = std::make_shared<CallMetrics>();
  const bool hasStrictNames_;
  PackageKind kind_{};
  ReplicatedObj callable_;
  Binder binder_;
  /// Only for a model.py, a Hugging Face model or a Triton model.
  std::optional<OwnSignature> own_;
  std::function<Value(const Value&)> select_;
  std::optional<Batcher> batcher_;
  /// Whether a batch's rows are whole requests, as Triton's Python backend takes them.
  bool batchesRequests_ = false;
  std::atomic<std::size_t> admitted_{0};

  const std::shared_ptr<Statistics> statistics_ = std::make_shared<Statistics>();
  const std::uint64_t loadedAt_ = millisecondsSince1970();
  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
  bool yields_ = false;
  TokenCounter tokenCounter_;

  /// Guards warnings_.
  std::mutex mutex_;
  std::vector<std::string> warnings_;
};

}  // namespace pyplex::server
