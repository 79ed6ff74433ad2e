#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace pyplex::tools {

/// Durations in a fixed amount of memory, so that a long run does not distort the memory that it
/// reports. Percentiles are within 0.4% of the true ones.
class LatencyHistogram {
 public:
  using Duration = std::chrono::nanoseconds;

  LatencyHistogram();
  void add(Duration latency) noexcept;
  void merge(const LatencyHistogram& other) noexcept;

  std::uint64_t count() const noexcept { return count_; }
  Duration mean() const noexcept;
  Duration max() const noexcept { return max_; }
  /// The least duration that `percent` of the samples do not exceed.
  Duration percentile(double percent) const noexcept;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  Duration sum_{0};
  Duration max_{0};
};

}  // namespace pyplex::tools
