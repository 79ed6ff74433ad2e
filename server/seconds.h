// The options and the configuration give times in seconds.
#pragma once

#include <pyplex/options.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

namespace pyplex::server {

/// At most ten years, so that adding it to a time cannot overflow.
inline Clock::duration fromSeconds(double seconds) {
  constexpr double kMaxSeconds = 10 * 365 * 86400.0;
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kMaxSeconds)));
}

inline double toSeconds(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

inline double secondsSince(Clock::time_point start) { return toSeconds(Clock::now() - start); }

inline std::uint64_t toMicroseconds(double seconds) {
  return std::chrono::round<std::chrono::microseconds>(fromSeconds(seconds)).count();
}

inline std::uint64_t millisecondsSince1970() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

/// For a message: "0.5 s".
inline std::string secondsText(double seconds) {
  char text[32];
  std::snprintf(text, sizeof text, "%g s", seconds);
  return text;
}

}  // namespace pyplex::server
