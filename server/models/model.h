#pragma once

#include <pyplex/replicated_obj.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/metrics.h"
#include "server/models/batcher.h"
#include "server/models/environment.h"
#include "server/models/layout.h"

namespace pyplex::server {

/// One version of a model, loaded and warm in every interpreter. Any thread may use or drop it.
class Model {
 public:
  struct Signature {
    std::vector<TensorSpec> inputs;
    std::vector<TensorSpec> outputs;
  };

  /// Loads it. With `sparesTraffic`, it takes at most half of the interpreters at a time.
  Model(std::string name, VersionFiles files, ModelConfig config, const ServerOptions& options,
        Environment& environment, std::shared_ptr<ModelMetrics> metrics, bool sparesTraffic);

  const std::string& name() const noexcept { return name_; }
  const VersionFiles& files() const noexcept { return files_; }
  const std::string& platform() const noexcept { return platform_; }
  Environment& environment() const noexcept { return environment_; }
  ModelMetrics& metrics() const noexcept { return *metrics_; }
  /// In seconds.
  double requestTimeout() const noexcept { return *config_.requestTimeout; }

  const std::vector<Binder::Parameter>& parameters() const noexcept { return binder_.parameters(); }
  /// What the configuration says, else what the first call that succeeded showed, else nothing.
  Signature signature() const;

  /// Returns at once. Throws Refusal if the inputs do not fit, and then never calls `done`, which
  /// must keep this model alive.
  void infer(std::vector<NamedTensor> inputs, const Reserve& reserve, Clock::time_point deadline,
             Done done);

 private:
  void load(bool sparesTraffic);
  void prepareAll(bool sparesTraffic, const CallOptions& options);
  void run(Call call, Clock::time_point deadline, Done done) const;
  void learn(Signature shown);

  const std::string name_;
  const VersionFiles files_;
  ModelConfig config_;
  Environment& environment_;
  const std::shared_ptr<ModelMetrics> metrics_;
  std::string platform_;
  ReplicatedObj call_;
  Binder binder_;

  std::atomic<bool> hasLearnt_{false};
  mutable std::mutex mutex_;
  Signature signature_;
  std::optional<Batcher> batcher_;
};

}  // namespace pyplex::server
