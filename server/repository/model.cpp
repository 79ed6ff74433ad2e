#include "server/repository/model.h"

#include <pyplex/errors.h>

#include <utility>

#include "server/errors.h"
#include "server/repository/isolation.h"
#include "server/repository/triton.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// One example cannot tell which sizes are fixed, so all are -1.
std::vector<TensorSpec> specsOf(const std::vector<NamedTensor>& tensors) {
  std::vector<TensorSpec> specs;
  for (const NamedTensor& tensor : tensors) {
    specs.push_back({tensor.name, tensor.datatype, Shape(tensor.shape.size(), -1)});
  }
  return specs;
}

}  // namespace

Model::Model(std::string name, VersionFiles files, ModelConfig config, const ServerOptions& options,
             InterpreterPools& pools, std::shared_ptr<ModelMetrics> metrics, bool rolling)
    : name_(std::move(name)),
      files_(std::move(files)),
      config_(std::move(config)),
      metrics_(std::move(metrics)),
      specs_{config_.inputs, config_.outputs} {
  config_.requestTimeout = config_.requestTimeout.value_or(options.requestTimeout);
  const double loadTimeout = config_.loadTimeout.value_or(options.loadTimeout);
  config_.imports.insert(config_.imports.begin(), options.imports.begin(), options.imports.end());
  config_.trustRemoteCode = config_.trustRemoteCode || options.trustRemoteCode;
  const std::string path =
      config_.source.empty() ? pathWithTritonConfig(files_, config_) : config_.source;
  try {
    // One interpreter goes first, so that a load that hangs takes no other with it.
    pool_ = loadInSuitablePool(pools, name_, config_, [&](const InterpreterManager& manager) {
      const Package package = config_.placement.apply(manager.loadPackage(path), options.placement);
      requireUnchanged(files_);
      // The deadline is set once there is a session, so that waiting for one does not count.
      return [this, package, loadTimeout](auto onSideEffect) {
        load(package, {.deadline = Clock::now() + fromSeconds(loadTimeout),
                       .onSideEffect = std::move(onSideEffect)});
      };
    });
    warmUp({.rolling = rolling, .timeout = fromSeconds(loadTimeout)});
  } catch (const DeadlineExceeded&) {
    throw RequestError("loading and warming " + files_.model + " took more than " +
                           secondsText(loadTimeout) + " (--load-timeout)",
                       ErrorKind::DeadlineExceeded);
  }
  callable_.setQueueOptions(config_.queue);
  if (!config_.batching) return;
  batcher_.emplace(batchesRequests_ ? callable_.method(kTritonRequests) : callable_,
                   batcherOptions());
}

void Model::load(const Package& package, LoadOptions options) {
  kind_ = package.kind();
  options.pickle = config_.pickle;
  options.eval = config_.callsEval;
  options.imports = config_.imports;
  options.trustRemoteCode = config_.trustRemoteCode;
  callable_ = package.load(options);
  const TritonBackend triton = adoptTritonConfig(kind_, callable_.acquireSession().self(), config_);
  batchesRequests_ = triton == TritonBackend::Python && config_.batching;
  if (!config_.method.empty()) callable_ = callable_.method(config_.method);
  Signature signature;
  try {
    signature = callable_.signature({.deadline = options.deadline});
  } catch (const InvalidArgument& error) {
    throw Error(error.summary() + ". Set \"pickle\" or \"method\" for this model");
  }
  binder_ = Binder(signature, config_.inputs);
  specs_.inputs = config_.inputs;
  if (kind_ == PackageKind::Script || kind_ == PackageKind::Pretrained ||
      triton != TritonBackend::None) {
    own_.emplace(signature);
    if (specs_.outputs.empty()) specs_.outputs = own_->outputs();
    if (!config_.batching && signature.batchRows > 0) {
      config_.batching = BatchingConfig{.maxSize = signature.batchRows, .maxWait = 0};
    }
  }
  select_ = selector();
  if (!signature.training) return;
  log(LogLevel::Warning, "model_in_training_mode",
      {{"model", name_}, {"message", "its results will vary. Set \"eval\": true to prevent that"}});
}

void Model::warmUp(const WarmUpOptions& options) {
  auto requests = std::exchange(config_.warmUps, {});
  const bool usesExample = config_.warmsUpWithExample.value_or(kind_ == PackageKind::Pretrained);
  std::vector<WarmUpSample> samples;
  for (std::vector<NamedTensor>& inputs : requests) {
    if (own_ && usesExample) own_->fillEmptyText(inputs);
    Call call = binder_.bind(inputs);
    samples.push_back({std::move(call.args), std::move(call.kwargs)});
  }
  if (usesExample && (config_.inputs.empty() || requests.empty())) {
    if (!own_ || own_->example().empty()) {
      throw Error(files_.config + ": \"warmup\": true needs \"inputs\" for its shapes, or a " +
                  "model.py whose annotations say what it takes. Or make warmup a request");
    }
    samples.push_back({{}, own_->example()});
    requests.emplace_back();
  }
  const std::vector<Value> results = callable_.warmUpWith(samples, options);
  for (std::size_t i = 0; i < results.size(); ++i) {
    inferSignature(specsOf(requests[i]), toOutputs(select_(results[i]), config_.outputs));
  }
}

std::function<Value(const Value&)> Model::selector() const {
  return [specs = config_.outputs, own = own_](const Value& result) {
    return selectOutputs(own ? own->withStableNames(result) : result, specs);
  };
}

BatcherOptions Model::batcherOptions() const {
  // A batch may outlive the model, so these functions own what they use.
  BatcherOptions options{config_.batching->maxSize, fromSeconds(config_.batching->maxWait)};
  if (!batchesRequests_) options.select = select_;
  options.splitLargeCalls = true;
  options.onBatch = [metrics = metrics_](std::size_t rows) { metrics->observeBatch(rows); };
  options.onUnbatchable = [name = name_](bool isFinal) {
    log(LogLevel::Warning, isFinal ? "batching_turned_off" : "batching_delayed",
        {{"model", name},
         {"message", isFinal ? "the outputs' names, ranks or first dimensions do not follow the "
                               "batch, so requests run alone until the model is loaded again"
                             : "an output's first dimension is not the request's, so requests "
                               "run alone until one's is"}});
  };
  return options;
}

Model::Specs Model::specs() const {
  const std::lock_guard lock(mutex_);
  return specs_;
}

void Model::inferSignature(const std::vector<TensorSpec>& inputs, const Outputs& outputs) {
  const std::lock_guard lock(mutex_);
  if (hasInferredSignature_.exchange(true)) return;
  if (specs_.inputs.empty() && !(own_ && own_->describesInputs())) specs_.inputs = inputs;
  if (specs_.outputs.empty()) specs_.outputs = specsOf(outputs);
}

void Model::infer(std::vector<NamedTensor> inputs, const Reserve& reserve,
                  const CallOptions& options, Done done) {
  auto receive = [this, done = std::move(done),
                  inputSpecs = hasInferredSignature_ ? std::vector<TensorSpec>() : specsOf(inputs)](
                     const Value& result, std::exception_ptr error) {
    Outputs outputs;
    try {
      if (!error) {
        // A batcher of rows has selected the outputs already.
        outputs = toOutputs(batchesRequests_ ? select_(tritonResponse(result))
                            : batcher_       ? result
                                             : select_(result),
                            config_.outputs);
        if (!hasInferredSignature_) inferSignature(inputSpecs, outputs);
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    done(std::move(outputs), error);
  };
  if (own_ && config_.inputs.empty()) own_->checkNames(inputs);
  Call call = binder_.bind(std::move(inputs), reserve);
  if (batchesRequests_) call = asTritonRequest(std::move(call));
  if (batcher_ && kind_ == PackageKind::Pretrained) repeatSingleRows(call, reserve);
  const auto callAsync = [&](const auto& target) {
    target.callAsync(std::move(call.args), std::move(call.kwargs), options, std::move(receive));
  };
  batcher_ ? callAsync(*batcher_) : callAsync(callable_);
}

}  // namespace pyplex::server
