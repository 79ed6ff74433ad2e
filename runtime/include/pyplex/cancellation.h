// Giving up on calls whose results nobody wants any more.
#pragma once

#include <memory>

namespace pyplex::detail {
struct Access;
class CancellationState;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

/// Put it in the CallOptions of any number of calls and streams. Any thread may use it, and copies
/// share one state.
class Cancellation {
 public:
  Cancellation();
  /// There is no move, so that none is ever left without a state.
  Cancellation(const Cancellation&) = default;
  Cancellation& operator=(const Cancellation&) = default;

  /// Ends those calls with Cancelled, as a deadline would end them, and later ones at once. It does
  /// not wait for them to stop.
  void cancel() const noexcept;
  bool isCancelled() const noexcept;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::CancellationState> state_;
};

}  // namespace pyplex
#pragma GCC visibility pop
