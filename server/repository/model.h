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
#include "server/telemetry/metrics.h"

namespace pyplex::server {

/// One version of a model, loaded and warm in every interpreter. Any thread may use or drop it.
class Model {
 public:
  struct Specs {
    std::vector<TensorSpec> inputs;
    std::vector<TensorSpec> outputs;
  };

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

  const std::vector<Binder::Parameter>& parameters() const noexcept { return binder_.parameters(); }
  /// What the configuration says, else what the first call that succeeded showed, else nothing.
  Specs specs() const;

  /// Returns at once. `done` must keep this model alive. If the inputs do not fit or the call
  /// cannot be queued, it throws and never calls `done`.
  void infer(std::vector<NamedTensor> inputs, const Reserve& reserve, const CallOptions& options,
             Done done);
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
  /// Fills in what the configuration left out, from the first call that succeeds.
  void inferSignature(const std::vector<TensorSpec>& inputs, const Outputs& outputs);

  const std::string name_;
  const VersionFiles files_;
  ModelConfig config_;
  PoolUse pool_;
  const std::shared_ptr<ModelMetrics> metrics_;
  const std::shared_ptr<CallMetrics> callMetrics_ = std::make_shared<CallMetrics>();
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

  /// Guards specs_, and setting hasInferredSignature_.
  mutable std::mutex mutex_;
  Specs specs_;
  std::atomic<bool> hasInferredSignature_{false};
};

}  // namespace pyplex::server
