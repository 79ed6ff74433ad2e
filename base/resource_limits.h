// How many interpreters the kernel's limits leave room for, and what to raise for more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace pyplex::base {

/// An amount of each thing that an interpreter uses and the system limits.
struct Resources {
  std::uint64_t mappings = 0;
  std::uint64_t threads = 0;
  std::uint64_t descriptors = 0;
  /// Bytes of private memory.
  std::uint64_t memory = 0;
};

/// What this process uses now. The difference between two readings is the cost of what happened.
Resources resourcesInUse();
/// Each amount is 0 where it fell.
Resources growth(const Resources& before, const Resources& after);

/// About what one interpreter takes, without a model, for when none has been measured.
Resources typicalInterpreter(bool withTorch, std::size_t computeThreads = 1);

struct Limit {
  /// The setting's usual name: "vm.max_map_count", "ulimit -n".
  std::string name;
  std::uint64_t Resources::*resource = nullptr;
  std::uint64_t value = 0;
  std::uint64_t used = 0;
  /// How to raise it, up to the new value: "sysctl -w vm.max_map_count=".
  std::string command;

  /// How many more interpreters of that size fit. SIZE_MAX if they use none of it.
  std::size_t fits(const Resources& each) const;
  /// A sentence that says what to change, and to what, for `count` more to fit with room to spare.
  std::string remedy(const Resources& each, std::size_t count) const;
};

/// The limits on this process, as they stand now. Those that are not set are left out.
std::vector<Limit> currentLimits();

/// The fewest that any of the limits has room for.
std::size_t interpretersThatFit(const std::vector<Limit>& limits, const Resources& each);

/// The remedy for each limit that has no room for `count` more. Empty if they fit.
std::string remediesFor(const std::vector<Limit>& limits, const Resources& each, std::size_t count);

/// Throws std::runtime_error if ulimit -v or ulimit -d leaves too little to start `count` more.
/// CPython aborts if memory runs out early in its start, so that must not be tried.
void requireAddressSpace(std::size_t count);

/// Finds out whether many interpreters fit before they are all started. What one takes depends on
/// its imports, so when a limit is near, the first starts alone and is measured.
class RoomCheck {
 public:
  RoomCheck(std::size_t count, std::size_t computeThreads);

  /// Whether the next interpreter should start alone, and be followed by a call of measure().
  bool wantsSample() const { return wantsSample_; }
  /// Throws std::runtime_error, with the remedy, if the rest cannot fit.
  void measure();
  /// What to change if they are all to import torch later. Empty if nothing.
  std::string remediesWithTorch() const;

 private:
  const std::size_t count_;
  const std::size_t computeThreads_;
  std::vector<Limit> limits_;
  Resources before_;
  std::size_t started_ = 0;
  bool wantsSample_ = false;
};

}  // namespace pyplex::base
