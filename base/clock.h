#pragma once

#include <algorithm>
#include <chrono>

namespace pyplex::base {

using Clock = std::chrono::steady_clock;

/// Far enough to mean never, and near enough that no clock arithmetic overflows.
inline constexpr std::chrono::hours kForever{24 * 365 * 100};

/// `duration` from now, or the far future if that does not fit.
template <typename Duration>
Clock::time_point fromNow(Duration duration) {
  return Clock::now() + std::clamp<Duration>(duration, {}, kForever);
}

}  // namespace pyplex::base
