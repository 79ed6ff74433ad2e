// When a model loads without a client having asked: once its files have settled after a change, and
// after a failure, with back-off.
#pragma once

#include <pyplex/options.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "server/repository/files.h"

namespace pyplex::server {

/// Why a model's files are looked at. Each does all that the ones before it do.
enum class Trigger : std::uint8_t {
  /// A poll or a retry. It loads changed files once they have settled, and retries if that is due.
  Timer,
  /// The start, or SIGHUP. It loads changed files and retries failures, at once.
  Signal,
  /// A client's request. It loads the model, changed or not.
  Request,
};

/// The wait after this many failures in a row: 1 s, doubling up to 256 s.
inline Clock::duration backOff(int failures) {
  return std::chrono::seconds(1 << std::clamp(failures - 1, 0, 8));
}

/// One model's. It has no lock of its own.
class LoadSchedule {
 public:
  /// Whether to load these files now. If so, succeeded(), failed() or cancel() must follow.
  bool shouldLoad(Trigger trigger, const ModelFiles& files, Clock::duration settleTime);
  void succeeded() noexcept;
  void failed(bool costAnInterpreter) noexcept;
  /// For an unload: nothing is loaded until the files differ from the latest that were seen.
  void cancel();

  /// Of the files of the latest load. Empty if there has been none.
  std::string highestVersion() const;
  /// Whether the files should be looked at now, without waiting for a poll.
  bool isDue(Clock::time_point now) const noexcept;
  /// The number of the load that shouldLoad() has allowed: 1, and more for a retry by the timer.
  int attempt() const noexcept { return failures_ + 1; }

 private:
  /// A load that hangs or crashes in native code costs an interpreter each time, so these retries
  /// end.
  static constexpr int kMaxCostlyFailures = 3;

  /// The files of the latest load.
  std::optional<ModelFiles> tried_;
  /// Files that differ from those, and when they may be loaded if they stay as they are.
  std::optional<ModelFiles> settling_;
  Clock::time_point settledAt_;
  std::optional<Clock::time_point> retryAt_;
  int failures_ = 0;
  int costlyFailures_ = 0;
  /// Whether cancel() came before any files were seen, so that the first ones are no change.
  bool skipsFirstFiles_ = false;
};

}  // namespace pyplex::server
