#include "server/repository/model.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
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

std::vector<TensorSpec> specsOf(const std::vector<Signature::Output>& arrays) {
  std::vector<TensorSpec> specs;
  specs.reserve(arrays.size());
  for (const auto& [name, dtype, shape] : arrays) {
    specs.push_back(
        {.name = name, .datatype = dtype, .shape = shape, .isKnown = !datatypeName(dtype).empty()});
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
      hasStrictNames_(options.strictNames) {
  config_.requestTimeout = config_.requestTimeout.value_or(options.requestTimeout);
  // An interpreter loads its sessions' replicas one after another.
  const double loadTimeout = config_.loadTimeout.value_or(options.loadTimeout) *
                             static_cast<double>(options.pool.sessionsPerInterpreter);
  config_.imports.insert(config_.imports.begin(), options.imports.begin(), options.imports.end());
  config_.trustRemoteCode = config_.trustRemoteCode || options.trustRemoteCode;
  const std::string path =
      config_.source.empty() ? pathWithTritonConfig(files_, config_) : config_.source;
  try {
    // One interpreter goes first, so that a load that hangs takes no other with it.
    pool_ = loadInSuitablePool(pools, name_, config_, [&](const InterpreterManager& manager) {
      Package package = manager.loadPackage(path);
      if (const auto placement = config_.placement.resolve(options.placement)) {
        package = package.withPlacement(*placement);
      }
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
  tokenCounter_ = TokenCounter(name_, callable_);
  if (!config_.method.empty()) callable_ = callable_.method(config_.method);
  Signature signature;
  try {
    signature = callable_.signature({.deadline = options.deadline});
  } catch (const InvalidArgument& error) {
    throw Error(error.summary() + ". Set \"pickle\" or \"method\" for this model");
  }
  binder_ = Binder(signature, config_.inputs, hasStrictNames_);
  // For now these are only the file's. warmUp() completes them.
  inputs_ = specsOf(signature.inputs);
  outputs_ = config_.outputs.empty() ? specsOf(signature.outputs) : config_.outputs;
  yields_ = signature.yields;
  if (kind_ == PackageKind::Script || kind_ == PackageKind::Pretrained ||
      triton != TritonBackend::None) {
    own_.emplace(signature);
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
    Call call = binder_.bind({inputs});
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
  // Calling a generator runs none of its code, so it is run to its end instead, in one interpreter.
  std::vector<Value> results =
      callable_.warmUpWith(yields_ ? std::vector<WarmUpSample>() : samples, options);
  for (const WarmUpSample& sample : yields_ ? samples : std::vector<WarmUpSample>()) {
    ResultStream items =
        callable_.stream(sample.args, sample.kwargs, CallOptions::withTimeout(*options.timeout));
    if (std::optional<Value> first = items.next()) results.push_back(std::move(*first));
    while (items.next()) continue;
  }
  for (const Value& result : results) {
    const Outputs outputs = outputsOfItem(result);
    if (outputs_.empty()) outputs_ = specsOf(outputs);
  }
  // The longest request shows the most of the optional inputs.
  const auto longest = std::ranges::max_element(requests, {}, &std::vector<NamedTensor>::size);
  if (inputs_.empty() && longest != requests.end()) inputs_ = specsOf(*longest);
  inputs_ = binder_.describe(inputs_);
}

std::function<Value(const Value&)> Model::selector() const {
  return [specs = config_.outputs, own = own_](const Value& result) {
    return selectOutputs(own ? own->withStableNames(result) : result, specs);
  };
}

BatcherOptions Model::batcherOptions() const {
  // A batch may outlive the model, so these functions own what they use.
  BatcherOptions options{config_.batching->maxSize, fromSeconds(config_.batching->maxWait)};
  // Unlike onBatch, this also sees the requests that run alone.
  options.select = [select = batchesRequests_ ? nullptr : select_,
                    statistics = statistics_](const Value& result) {
    ++statistics->executions;
    return select ? select(result) : result;
  };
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

void Model::logOnce(const std::string& warning) {
  constexpr std::size_t kMaxWarnings = 16;
  {
    const std::lock_guard lock(mutex_);
    if (warnings_.size() == kMaxWarnings || std::ranges::count(warnings_, warning) > 0) return;
    warnings_.push_back(warning);
  }
  log(LogLevel::Warning, "binding_in_doubt", {{"model", name_}, {"message", warning}});
}

Call Model::bind(Inputs inputs, const Reserve& reserve) {
  if (own_ && config_.inputs.empty()) own_->checkNames(inputs.tensors);
  Call call = binder_.bind(std::move(inputs), reserve);
  if (!call.warning.empty()) logOnce(call.warning);
  if (batcher_ && !call.runsAlone && kind_ == PackageKind::Pretrained)
    repeatSingleRows(call, reserve);
  return call;
}

ResultStream Model::stream(Call call, CallOptions options) const {
  options.streamsOnlyIterators = true;
  return callable_.streamAsync(std::move(call.args), std::move(call.kwargs), options);
}

Outputs Model::outputsOfItem(const Value& item) const {
  return toOutputs(select_(item), config_.outputs);
}

void Model::infer(Call call, const CallOptions& options, Done done) {
  if (yields_) {
    throw RequestError("model " + base::inQuotes(name_) +
                       " is a generator. Call it with generate " +
                       "or generate_stream, or with gRPC's ModelStreamInfer");
  }
  const bool isBatched = batcher_ && (batchesRequests_ || !call.runsAlone);
  if (batcher_ && !isBatched) ++statistics_->executions;
  auto receive = [this, isBatched, done = std::move(done)](const Value& result,
                                                           std::exception_ptr error) {
    Outputs outputs;
    try {
      if (!error) {
        // A batcher of rows has selected the outputs already.
        outputs = toOutputs(batchesRequests_ ? select_(tritonResponse(result))
                            : isBatched      ? result
                                             : select_(result),
                            config_.outputs);
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    done(std::move(outputs), error);
  };
  if (batchesRequests_) call = asTritonRequest(std::move(call));
  const auto callAsync = [&](const auto& target) {
    target.callAsync(std::move(call.args), std::move(call.kwargs), options, std::move(receive));
  };
  isBatched ? callAsync(*batcher_) : callAsync(callable_);
}

}  // namespace pyplex::server
