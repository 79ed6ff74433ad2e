#pragma once

#include <unistd.h>

#include <atomic>

namespace pyplex::loader::detail {

/// Host threads end whenever they like, and their thread-local destructors then run a namespace's
/// code. The gate keeps those from overlapping or following the namespace's static destructors,
/// or the release of its memory.
class ExitGate {
 public:
  /// Does nothing, and returns false, while the gate is closed.
  template <typename Destructor>
  bool run(const Destructor& destructor) {
    // Sequentially consistent on both sides: either we see the gate closed, or close() sees us.
    running_.fetch_add(1);
    const bool isOpen = !closed_.load();
    if (isOpen) destructor();
    running_.fetch_sub(1);
    return isOpen;
  }

  /// Waits for destructors that have begun. False if one still runs after about a second, as when
  /// it waits for a lock that nobody will release.
  bool close() {
    closed_.store(true);
    for (int turn = 0; turn < 1000 && running_.load() > 0; ++turn) usleep(1000);
    return running_.load() <= 0;
  }

  void reopen() { closed_.store(false); }
  bool isClosed() const { return closed_.load(); }

  void repairAfterFork() { running_.store(0); }

 private:
  std::atomic<int> running_{0};
  std::atomic<bool> closed_{false};
};

}  // namespace pyplex::loader::detail
