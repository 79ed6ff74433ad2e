#include "server/models/model.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <future>
#include <thread>

#include "server/support/log.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

const char* platformOf(PackageKind kind) {
  return kind == PackageKind::TorchPackage  ? "pytorch_package"
         : kind == PackageKind::TorchScript ? "pytorch_torchscript"
                                            : "pytorch_export";
}

/// The model in a file, which is loaded when first asked for. It is then kept, since dropping a
/// replica would make its interpreter stop for a full collection of garbage.
class LazyModel {
 public:
  LazyModel(Package package, std::string pickle)
      : package_(std::move(package)), pickle_(std::move(pickle)) {}

  ReplicatedObj get() {
    std::unique_lock lock(mutex_);
    if (model_) return model_;
    // A load may hang, and must then hold up no other.
    lock.unlock();
    const std::size_t slash = pickle_.rfind('/');
    ReplicatedObj loaded =
        pickle_.empty() ? package_.loadModel()
                        : package_.loadPickle(pickle_.substr(0, slash), pickle_.substr(slash + 1));
    lock.lock();
    if (!model_) model_ = loaded;
    return loaded;
  }

 private:
  const Package package_;
  const std::string pickle_;
  std::mutex mutex_;
  ReplicatedObj model_;
};

/// Loads nothing yet, so that the first load too is a call that can have a deadline.
ReplicatedObj replicateServed(const InterpreterManager& manager, const Package& package,
                              const ModelConfig& config) {
  return manager.replicate([model = std::make_shared<LazyModel>(package, config.pickle),
                            method = config.method,
                            callsEval = config.callsEval](InterpreterSession& session) {
    return session.global("_pyplex_serving",
                          "Served")({session.fromMovable(model->get()), method, callsEval});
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

/// What loads and warms a replica. It is apart from the Model, since a thread that is stuck in it
/// may outlive that.
struct Preparation {
  ReplicatedObj call;
  Binder binder;
  std::vector<std::vector<NamedTensor>> warmUps;
  std::vector<TensorSpec> outputs;
  CallOptions options;
};

/// What the first warm-up showed, if one ran.
using Shown = std::optional<Model::Signature>;

Shown prepareOn(const Interpreter& interpreter, const std::weak_ptr<const Preparation>& wanted) {
  try {
    const InterpreterSession session = interpreter.acquireSession();
    const std::shared_ptr<const Preparation> plan = wanted.lock();
    if (!plan) return std::nullopt;
    plan->call.method("describe")({}, {}, plan->options);
    Shown shown;
    for (const std::vector<NamedTensor>& inputs : plan->warmUps) {
      const Call call = plan->binder.bind(copyOf(inputs));
      const Outputs outputs =
          toOutputs(plan->call(call.args, call.kwargs, plan->options), plan->outputs);
      if (!shown) shown = Model::Signature{specsOf(inputs), specsOf(outputs)};
    }
    return shown;
  } catch (const ShutdownError&) {
    // It has been replaced meanwhile.
    return std::nullopt;
  }
}

/// A preparation on a thread that nothing joins, since no deadline ends the wait for one
/// interpreter, nor a call that is stuck in native code.
class Preparing {
 public:
  Preparing(const Interpreter& interpreter, const std::weak_ptr<const Preparation>& plan)
      : interpreter_(interpreter) {
    std::packaged_task<Shown()> task([interpreter, plan] { return prepareOn(interpreter, plan); });
    outcome_ = task.get_future();
    std::thread(std::move(task)).detach();
  }

  /// Gives up on an interpreter that a request has left stuck. Throws DeadlineExceeded.
  Shown await(Clock::time_point deadline) {
    while (outcome_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      const bool isStuck = interpreter_.isStuck();
      if (Clock::now() >= deadline) throw DeadlineExceeded("an interpreter was not warm in time");
      if (isStuck) return std::nullopt;
    }
    return outcome_.get();
  }

 private:
  Interpreter interpreter_;
  std::future<Shown> outcome_;
};

}  // namespace

Model::Model(std::string name, VersionFiles files, ModelConfig config, const ServerOptions& options,
             Environment& environment, std::shared_ptr<ModelMetrics> metrics, bool sparesTraffic)
    : name_(std::move(name)),
      files_(std::move(files)),
      config_(std::move(config)),
      environment_(environment),
      metrics_(std::move(metrics)),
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
  target.observe = [this](std::size_t rows) { metrics_->observeBatch(rows); };
  target.reportUnparted = [this](bool isFinal) {
    log(LogLevel::Warning, isFinal ? "batching_turned_off" : "batching_delayed",
        {{"model", name_},
         {"message", isFinal ? "the outputs' names, ranks or first dimensions do not follow the "
                               "batch, so requests run alone until the model is loaded again"
                             : "an output's first dimension is not the request's, so requests "
                               "run alone until one's is"}});
  };
  target.concurrency = environment_.manager().size();
  batcher_.emplace(*config_.batching, std::move(target));
}

void Model::load(bool sparesTraffic) {
  const Clock::duration timeout = fromSeconds(*config_.loadTimeout);
  const CallOptions options = CallOptions::withTimeout(timeout);
  const InterpreterManager& manager = environment_.manager();
  const Package package = manager.loadPackage(files_.model);
  platform_ = platformOf(package.kind());
  call_ = replicateServed(manager, package, config_).method("call");

  // One interpreter goes first, so that a load that hangs takes no other with it.
  std::future<Value> described = call_.method("describe").callAsync({}, {}, options);
  if (described.wait_until(*options.deadline) != std::future_status::ready) {
    throw DeadlineExceeded("the first replica did not load in time");
  }
  const Value description = described.get();
  binder_ = Binder(description[0], config_.inputs);
  if (description[1].toBool()) {
    log(LogLevel::Warning, "model_in_training_mode",
        {{"model", name_},
         {"message", "its results will vary. Set \"eval\": true to prevent that"}});
  }

  prepareAll(sparesTraffic, options);

  // The pool repeats this for each interpreter that replaces a stuck one, with as much time as it
  // has here, so that is the whole timeout. Now it runs in all at once, but each is warm already.
  if (config_.warmUps.empty()) return call_.preload(CallOptions::withTimeout(timeout));
  const Call last = binder_.bind(copyOf(config_.warmUps.back()));
  call_.warmUp(last.args, last.kwargs, CallOptions::withTimeout(timeout));
}

void Model::prepareAll(bool sparesTraffic, const CallOptions& options) {
  const auto plan = std::make_shared<const Preparation>(
      Preparation{call_, binder_, config_.warmUps, config_.outputs, options});
  const std::vector<Interpreter> interpreters = environment_.manager().allInstances();
  const std::size_t atOnce = sparesTraffic ? interpreters.size() / 2 : interpreters.size();
  std::vector<Preparing> running;
  for (const Interpreter& interpreter : interpreters) {
    if (!interpreter.isStuck()) running.emplace_back(interpreter, plan);
    if (running.size() < atOnce && interpreter != interpreters.back()) continue;
    for (Preparing& preparing : running) {
      if (Shown shown = preparing.await(*options.deadline)) learn(std::move(*shown));
    }
    running.clear();
  }
}

Model::Signature Model::signature() const {
  const std::lock_guard lock(mutex_);
  return signature_;
}

void Model::learn(Signature shown) {
  const std::lock_guard lock(mutex_);
  if (hasLearnt_.exchange(true)) return;
  if (signature_.inputs.empty()) signature_.inputs = std::move(shown.inputs);
  if (signature_.outputs.empty()) signature_.outputs = std::move(shown.outputs);
}

void Model::infer(std::vector<NamedTensor> inputs, const Reserve& reserve,
                  Clock::time_point deadline, Done done) {
  if (!hasLearnt_) {
    done = [this, specs = specsOf(inputs), next = std::move(done)](
               Outputs outputs, const std::exception_ptr& error) {
      if (!error) learn({specs, specsOf(outputs)});
      next(std::move(outputs), error);
    };
  }
  Call call = binder_.bind(std::move(inputs), reserve);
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
