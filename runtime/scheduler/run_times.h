#pragma once

#include <pyplex/options.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace pyplex::detail {

/// How long the latest few runs of one kind of call took. Each figure is 0 before the first.
class RunTimes {
 public:
  void add(Clock::duration time, bool wasCutShort) noexcept {
    if (!wasCutShort) whole_[wholeCount_++ % kKept] = time;
    latest_[count_++ % kKept] = time;
    std::array sorted = latest_;
    const auto end = sorted.begin() + static_cast<std::ptrdiff_t>(std::min(count_, kKept));
    std::sort(sorted.begin(), end);
    shortest_ = sorted.front();
    median_ = sorted[static_cast<std::size_t>(end - sorted.begin() - 1) / 2];
    longest_ = *(end - 1);
  }

  /// Whether there are enough to refuse a call for. A model's first is often slow.
  bool areKnown() const noexcept { return count_ >= 3; }
  Clock::duration shortest() const noexcept { return shortest_; }
  Clock::duration median() const noexcept { return median_; }
  Clock::duration longest() const noexcept { return longest_; }
  /// Among those that ran to their end.
  Clock::duration longestWhole() const noexcept { return std::ranges::max(whole_); }

 private:
  static constexpr std::size_t kKept = 16;

  std::array<Clock::duration, kKept> latest_{};
  std::size_t count_ = 0;
  std::array<Clock::duration, kKept> whole_{};
  std::size_t wholeCount_ = 0;
  Clock::duration shortest_{};
  Clock::duration median_{};
  Clock::duration longest_{};
};

}  // namespace pyplex::detail
