#include "server/models/model.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <future>

#include "server/support/log.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

const char* platformOf(PackageKind kind) {
  return kind == PackageKind::TorchPackage  ? "pytorch_package"
         : kind == PackageKind::TorchScript ? "pytorch_torchscript"
                                            : "pytorch_export";
}

/// Loads nothing yet, so that the first load too is a call that can have a deadline.
ReplicatedObj replicateServed(const InterpreterManager& manager, const Package& package,
                              const ModelConfig& config) {
  return manager.replicate([package, pickle = config.pickle, method = config.method,
                            callsEval = config.callsEval](InterpreterSession& session) {
    const std::size_t slash = pickle.rfind('/');
    const ReplicatedObj loaded =
        pickle.empty() ? package.loadModel()
                       : package.loadPickle(pickle.substr(0, slash), pickle.substr(slash + 1));
    return session.global("_pyplex_serving",
                          "Served")({session.fromMovable(loaded), method, callsEval});
  });
}

/// Models may write to their inputs.
std::vector<NamedTensor> copyOf(std::vector<NamedTensor> inputs) {
  for (NamedTensor& input : inputs) input.tensor = input.tensor.clone();
  return inputs;
}

/// One example cannot tell which sizes are fixed.
std::vector<TensorSpec> specsOf(const std::vector<NamedTensor>& tensors) {
  std::vector<TensorSpec> specs;
  for (const NamedTensor& tensor : tensors) {
    specs.push_back({tensor.name, tensor.datatype, Shape(tensor.shape.size(), -1)});
  }
  return specs;
}

}  // namespace

Model::Model(std::string name, VersionFiles files, ModelConfig config, const ServerOptions& options,
             Environment& environment, ModelMetrics& metrics, bool sparesTraffic)
    : name_(std::move(name)),
      files_(std::move(files)),
      config_(std::move(config)),
      environment_(environment),
      metrics_(metrics),
      signature_{config_.inputs, config_.outputs} {
  config_.requestTimeout = config_.requestTimeout.value_or(options.requestTimeout);
  config_.loadTimeout = config_.loadTimeout.value_or(options.loadTimeout);
  try {
    load(sparesTraffic);
  } catch (const DeadlineExceeded&) {
    throw Error("loading and warming " + files_.model + " took more than " +
                secondsText(*config_.loadTimeout) + " (--load-timeout)");
  }
  config_.warmUps.clear();
  if (!config_.batching) return;

  // The batcher calls these only while it holds a request, which holds this model.
  Batcher::Target target;
  target.run = [this](Call call, Clock::time_point deadline, Done done) {
    run(std::move(call), deadline, std::move(done));
  };
  target.observe = [this](std::size_t rows) { metrics_.observeBatch(rows); };
  target.reportUnparted = [this] {
    if (hasReportedUnparted_.exchange(true)) return;
    log(LogLevel::Warning, "batch_not_parted",
        {{"model", name_},
         {"message",
          "an output's first dimension is not the batch's, so requests run again alone"}});
  };
  target.concurrency = environment_.manager().size();
  batcher_.emplace(*config_.batching, std::move(target));
}

void Model::load(bool sparesTraffic) {
  const CallOptions options = CallOptions::withTimeout(fromSeconds(*config_.loadTimeout));
  const InterpreterManager& manager = environment_.manager();
  const Package package = manager.loadPackage(files_.model);
  platform_ = platformOf(package.kind());
  call_ = replicateServed(manager, package, config_).method("call");

  // One interpreter goes first, so that a load that hangs takes no other with it.
  const Value description = call_.method("describe")({}, {}, options);
  binder_ = Binder(description[0], config_.inputs);
  if (description[1].toBool()) {
    log(LogLevel::Warning, "model_in_training_mode",
        {{"model", name_},
         {"message", "its results will vary. Set \"eval\": true to prevent that"}});
  }

  const std::vector<Interpreter> interpreters = manager.allInstances();
  const std::size_t atOnce = sparesTraffic ? interpreters.size() / 2 : interpreters.size();
  std::vector<std::future<void>> running;
  for (const Interpreter& interpreter : interpreters) {
    running.push_back(std::async(std::launch::async, [&] { prepareOn(interpreter, options); }));
    if (running.size() < atOnce && interpreter != interpreters.back()) continue;
    for (std::future<void>& outcome : running) outcome.get();
    running.clear();
  }

  // The pool repeats this for each interpreter that replaces a stuck one.
  if (config_.warmUps.empty()) return call_.preload(options);
  const Call last = binder_.bind(copyOf(config_.warmUps.back()));
  call_.warmUp(last.args, last.kwargs, options);
}

void Model::prepareOn(const Interpreter& interpreter, const CallOptions& options) {
  if (interpreter.isStuck()) return;
  try {
    const InterpreterSession session = interpreter.acquireSession();
    call_.method("describe")({}, {}, options);
    for (const std::vector<NamedTensor>& inputs : config_.warmUps) {
      const Call call = binder_.bind(copyOf(inputs));
      learn(specsOf(inputs), toOutputs(call_(call.args, call.kwargs, options), config_.outputs));
    }
  } catch (const ShutdownError&) {
    // It has been replaced meanwhile.
    return;
  }
}

Model::Signature Model::signature() const {
  const std::lock_guard lock(mutex_);
  return signature_;
}

void Model::learn(std::vector<TensorSpec> inputs, const Outputs& outputs) {
  const std::lock_guard lock(mutex_);
  if (hasLearnt_.exchange(true)) return;
  if (signature_.inputs.empty()) signature_.inputs = std::move(inputs);
  if (signature_.outputs.empty()) signature_.outputs = specsOf(outputs);
}

void Model::infer(std::vector<NamedTensor> inputs, Clock::time_point deadline, Done done) {
  if (!hasLearnt_) {
    done = [this, specs = specsOf(inputs), next = std::move(done)](
               Outputs outputs, const std::exception_ptr& error) {
      if (!error) learn(specs, outputs);
      next(std::move(outputs), error);
    };
  }
  Call call = binder_.bind(std::move(inputs));
  if (batcher_) return batcher_->submit(std::move(call), deadline, std::move(done));
  run(std::move(call), deadline, std::move(done));
}

void Model::run(Call call, Clock::time_point deadline, Done done) const {
  try {
    if (deadline <= Clock::now()) throw DeadlineExceeded("the deadline passed in the queue");
    call_.callAsync(std::move(call.args), std::move(call.kwargs), {.deadline = deadline},
                    [this, done](const Value& result, std::exception_ptr error) {
                      Outputs outputs;
                      try {
                        if (!error) outputs = toOutputs(result, config_.outputs);
                      } catch (const std::exception&) {
                        error = std::current_exception();
                      }
                      done(std::move(outputs), error);
                    });
  } catch (const std::exception&) {
    done({}, std::current_exception());
  }
}

}  // namespace pyplex::server
