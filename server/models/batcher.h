#pragma once

#include <pyplex/options.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <thread>

#include "server/models/binding.h"
#include "server/models/outputs.h"

namespace pyplex::server {

/// Gathers one model's calls into batches. A batch leaves when it is full or has waited long
/// enough, and goes on growing while earlier ones keep all the interpreters busy. If a batch
/// fails, each of its calls runs again alone. Calls also run alone until a result has shown a row
/// for each row of its inputs, and for good once a batch's has not. Any thread may use or destroy
/// it.
class Batcher {
 public:
  struct Target {
    /// Starts a call, and reports every failure through the Done.
    std::function<void(Call, Clock::time_point deadline, Done)> run;
    /// Told the rows in each batch that leaves.
    std::function<void(std::size_t rows)> observe;
    /// Told that outputs cannot be parted: once if that delays batching, and once if it ends it.
    std::function<void(bool isFinal)> reportUnparted;
    /// How many batches can run at once.
    std::size_t concurrency;
  };

  Batcher(BatchingConfig config, Target target);
  /// Every call must have been answered.
  ~Batcher();

  void submit(Call call, Clock::time_point deadline, Done done);

 private:
  class State;
  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace pyplex::server
