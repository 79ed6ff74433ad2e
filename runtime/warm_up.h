// Loading and calling a replica in every interpreter, those added later included.
#pragma once

#include <pyplex/replicated_obj.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace pyplex::detail {

struct WarmUp {
  /// Only load the replica, if false.
  bool calls = false;
  std::string method{};
  Args args{};
  Kwargs kwargs{};
  bool recordGradients = false;
};

/// Remembers each warm-up that succeeded. Any thread may call it.
class WarmUpList {
 public:
  using Instances = std::vector<std::shared_ptr<Instance>>;

  /// Runs it on every interpreter in rotation, and throws the first error.
  void run(ReplicaSet& replicas, WarmUp warmUp, std::optional<Clock::time_point> deadline);
  /// Runs all that are remembered on these new interpreters.
  void repeatOn(const Instances& instances);

  void forget(const ReplicaSet& replicas);
  void clear() noexcept;

 private:
  struct Entry {
    const ReplicaSet* key;
    std::weak_ptr<ReplicaSet> replicas;
    std::shared_ptr<const WarmUp> warmUp;
    /// The time that it was given at first, which each repeat gets too.
    std::optional<Clock::duration> timeout;
  };

  /// Takes the matching entries out. The caller drops them after the lock, since they hold inputs
  /// whose owners are the host's code.
  template <typename Predicate>
  std::vector<Entry> extract(Predicate matches);

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace pyplex::detail
