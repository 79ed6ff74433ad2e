// A bucket is a small floating-point number: a duration's top 8 bits, and how many were dropped.
#include "tools/support/latency_histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace pyplex::tools {
namespace {

constexpr int kKeptBits = 8;
constexpr std::uint64_t kBucketsPerOctave = 1U << (kKeptBits - 1);

constexpr std::uint64_t bucketOf(std::uint64_t nanoseconds) {
  const int dropped = std::max(64 - std::countl_zero(nanoseconds) - kKeptBits, 0);
  return static_cast<std::uint64_t>(dropped) * kBucketsPerOctave + (nanoseconds >> dropped);
}

std::uint64_t middleOf(std::uint64_t bucket) {
  const std::uint64_t dropped = std::max<std::uint64_t>(bucket / kBucketsPerOctave, 1) - 1;
  return ((bucket - dropped * kBucketsPerOctave) << dropped) + ((1ULL << dropped) >> 1);
}

}  // namespace

LatencyHistogram::LatencyHistogram() : buckets_(bucketOf(Duration::max().count()) + 1) {}

void LatencyHistogram::add(Duration latency) noexcept {
  latency = std::max(latency, Duration::zero());
  ++buckets_[bucketOf(static_cast<std::uint64_t>(latency.count()))];
  ++count_;
  sum_ += latency;
  max_ = std::max(max_, latency);
}

void LatencyHistogram::merge(const LatencyHistogram& other) noexcept {
  for (std::size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  sum_ += other.sum_;
  max_ = std::max(max_, other.max_);
}

LatencyHistogram::Duration LatencyHistogram::mean() const noexcept {
  return count_ == 0 ? Duration::zero() : sum_ / static_cast<Duration::rep>(count_);
}

LatencyHistogram::Duration LatencyHistogram::percentile(double percent) const noexcept {
  const double rank = std::max(std::ceil(percent * static_cast<double>(count_) / 100), 1.0);
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (static_cast<double>(seen) >= rank) return std::min(Duration(middleOf(bucket)), max_);
  }
  return max_;
}

}  // namespace pyplex::tools
