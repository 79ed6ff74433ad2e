// What stands behind a Cancellation.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

namespace pyplex::detail {

class ScheduledCall;

/// Calls that one event may have to end together. Any thread may call it.
class CallList {
 public:
  using Position = std::list<std::weak_ptr<ScheduledCall>>::iterator;

  Position add(std::weak_ptr<ScheduledCall> call);
  void remove(Position position) noexcept;
  /// A call that it has not returned before, or null. Its position stays until it is removed.
  std::shared_ptr<ScheduledCall> take() noexcept;

 private:
  /// Guards calls_.
  std::mutex mutex_;
  std::list<std::weak_ptr<ScheduledCall>> calls_;
};

/// A call adds itself and then reads the flag, while cancel() sets the flag and then takes the
/// calls. So at least one of them sees the other.
class CancellationState {
 public:
  std::atomic<bool> isCancelled{false};
  CallList calls;
};

}  // namespace pyplex::detail
