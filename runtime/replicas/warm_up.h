// Loading and calling a replica in every interpreter, those added later included.
//
// A warm-up and a new interpreter may arrive at the same time, and neither may miss the other. So
// run() goes on until it finds, under mutex_, that it has visited every admitted interpreter, and
// admit() until it finds that it has repeated every remembered warm-up. Each then adds itself to
// its list before it unlocks.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/scheduler/scheduler.h"

namespace pyplex::detail {

struct WarmUp {
  std::string method{};
  /// With none, it only loads the replica.
  std::vector<WarmUpSample> samples{};
  /// If not, a result need not be convertible to a Value.
  bool wantsResults = false;
  WarmUpOptions options{};
};

/// Remembers each warm-up that succeeded. Any thread may call it.
class WarmUpList {
 public:
  /// Runs it on every interpreter, and returns one's results or throws the first error.
  std::vector<Value> run(ReplicaSet& replicas, WarmUp warmUp);
  /// Runs all that are remembered on these new interpreters, and includes them in later ones. A
  /// warm-up that fails is only logged, unless it leaves an interpreter stuck.
  void admit(const Workers& workers);

  void forget(const ReplicaSet& replicas) noexcept;
  void clear() noexcept;

 private:
  struct Entry {
    std::uint64_t number;
    std::shared_ptr<ReplicaSet> replicas;
    std::shared_ptr<const WarmUp> warmUp;
    /// The time that each repeat gets.
    std::optional<Clock::duration> timeout;
  };

  void repeat(const Entry& entry, const Workers& workers);
  /// Removes and returns the matching entries. The caller holds mutex_, and destroys the result
  /// after unlocking, since freeing a sample's tensor may run the host's code.
  template <typename Predicate>
  std::list<Entry> extract(Predicate matches) noexcept;

  /// Guards the rest.
  std::mutex mutex_;
  /// In the order of their numbers.
  std::list<Entry> entries_;
  std::uint64_t lastNumber_ = 0;
  /// The admitted interpreters. Some may have been replaced since.
  std::vector<std::weak_ptr<Worker>> members_;
};

}  // namespace pyplex::detail
