// One load of a model: choosing which of its versions to serve, and loading those.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/task_queue.h"
#include "server/errors.h"
#include "server/repository/model.h"

namespace pyplex::server {

/// The highest first.
using Versions = std::vector<std::shared_ptr<Model>>;

struct LoadFailure {
  /// Empty if the fault is in no one version.
  std::string version;
  Failure cause;
};

struct RolloutServices {
  const ServerOptions& options;
  InterpreterPools& pools;
  Metrics& metrics;
  /// Destroys each Model. Its last user may be a network thread or one of its own interpreters.
  std::shared_ptr<base::TaskQueue> disposals;
};

struct RolloutPlan {
  std::string name;
  ModelFiles files;
  Versions serving{};
  /// Loads a version again although its files are those that it is serving from.
  bool reloadsUnchanged = false;
  /// Whether other loads or requests may need the interpreters meanwhile.
  bool isRolling = false;
  /// For the log: 1, and more for a retry.
  int attempt = 1;
};

struct RolloutResult {
  /// What to serve from now on.
  Versions versions;
  /// The highest version's first.
  std::vector<LoadFailure> failures;
};

/// Loads the versions that the configuration asks for. The place of one that fails goes to the next
/// highest that is serving already or that loads, though a version that is not pinned is never
/// loaded for a pinned one. It logs each outcome. Several models may be rolled out at once.
RolloutResult rollOut(const RolloutPlan& plan, const RolloutServices& services);

}  // namespace pyplex::server
