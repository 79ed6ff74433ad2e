// What every protocol needs of the server.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "base/task_queue.h"
#include "server/http/message.h"
#include "server/repository/model_manager.h"

namespace pyplex::server {

/// Any thread may use it. It must outlive the tasks that it posts.
struct Service {
  /// Takes a request whose body has been decompressed. It either answers or throws.
  using Step = std::function<void(Request& request)>;
  using Refuse = std::function<void(const Failure& failure)>;

  /// `authorization` is the value of the header of that name.
  bool isAuthorized(std::string_view authorization) const;

  // Each of these says why a probe fails, and is empty if it does not.
  std::string whyNotLive() const;
  std::string whyNotReady() const;
  /// Throws RequestError if the model is not loaded.
  std::string whyNotReady(std::string_view model, std::string_view version) const;

  /// Runs `step` on a worker, for what reads the disk.
  void onWorker(Request request, Step step, Refuse refuse) const;
  /// The same, but at once if the body is small enough to parse on a network thread.
  void whereItFits(Request request, Step step, Refuse refuse) const;

  /// Tells `done` of the outcome, on any thread. If it throws, `done` is not called.
  void load(const std::string& model, std::function<void(const Failure* failure)> done) const;

  const ServerOptions& options;
  Metrics& metrics;
  BodyBudget& bodies;
  BodyBudget& responses;
  InterpreterPools& pools;
  ModelManager& models;
  /// For work that would hold up a network thread.
  base::TaskQueue& workers;
  /// While either is set, the server says that it is not ready, though it still serves.
  std::atomic<bool> isAwaitingFiles{options.awaitsFiles};
  std::atomic<bool> isStopping{false};
};

/// How far a client may fall behind in a drain. A stalled one is then gone well before the timeout.
Clock::duration drainLag(const ServerOptions& options);

/// Whether parsing the body takes only a fraction of a millisecond.
bool isSmall(const Request& request);

/// Throws RequestError for a parameter of a load that would upload a model or its configuration.
void checkLoadParameter(std::string_view key);

}  // namespace pyplex::server
