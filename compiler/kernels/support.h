// Loops, threads and scratch space, as every kernel uses them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "simd.h"

// Not from <omp.h>, which clang-tidy lacks.
extern "C" int omp_get_max_threads();  // NOLINT(readability-identifier-naming)

namespace pyplex::kernels {

constexpr Index kCacheLine = 64 / sizeof(float);

constexpr Index divideUp(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index roundUp(Index count, Index unit) { return divideUp(count, unit) * unit; }

/// Calls body(0) to body(Count - 1) with no loop, so that arrays of vectors stay in registers.
template <Index Count, typename Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
  [&]<Index... I>(std::integer_sequence<Index, I...>) __attribute__((always_inline)) {
    (body(I), ...);
  }
  (std::make_integer_sequence<Index, Count>());
}

/// Whether to read a weight as one stream of addresses, in a product with one row. Memory limits
/// that product, and processors deliver one stream faster than several that lie close together.
constexpr bool isBestReadInOrder(const Matrix& weight) {
  constexpr Index kMinRowLength = 256;
  constexpr Index kCachedFloats = 128 * 1024;
  return weight.columns >= kMinRowLength && weight.rows * weight.columns > kCachedFloats;
}

/// Fetches `Count` floats that such a stream will reach soon. The processor would not look beyond
/// the end of a page by itself.
template <Index Count>
[[gnu::always_inline]] inline void prefetchAhead(const float* position) {
  constexpr Index kDistance = 1024;
  unrolled<divideUp(Count, kCacheLine)>(
      [&](Index line) { __builtin_prefetch(position + kDistance + line * kCacheLine, 0, 2); });
}

struct Range {
  Index begin;
  Index end;
  Index size() const { return end - begin; }
};

/// One of `parts` nearly equal parts of `count` items.
constexpr Range partOf(Index count, Index parts, Index part) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// How many threads to use for this many multiplications, split into at most `tasks` parts.
inline Index threadsFor(Index multiplications, Index tasks) {
  constexpr Index kMinPerThread = 1 << 17;  // a few microseconds, which is what a barrier costs
  const Index wanted = std::min(multiplications / kMinPerThread, tasks);
  return wanted <= 1 ? 1 : std::min<Index>(wanted, omp_get_max_threads());
}

/// Calls body(thread, range) for ranges that cover `count` items. The body must not throw.
template <typename Body>
void inParallel(Index threads, Index count, Body body) {
  if (threads == 1) return body(0, Range{0, count});
#pragma omp parallel for num_threads(threads) schedule(static)
  for (Index thread = 0; thread < threads; ++thread) body(thread, partOf(count, threads, thread));
}

/// Uninitialised floats for each of some threads, aligned to a cache line.
class Scratch {
 public:
  explicit Scratch(Index size, Index threads = 1) : size_(roundUp(size, kCacheLine)) {
    if (size_ * threads <= kInlineSize) return;
    heap_.reset(new float[static_cast<std::size_t>(size_ * threads + kCacheLine)]);
    const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(heap_.get()) / 4);
    data_ = heap_.get() + (roundUp(address, kCacheLine) - address);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() = default;

  float* of(Index thread = 0) const { return data_ + thread * size_; }

 private:
  static constexpr Index kInlineSize = 2048;

  alignas(64) float inline_[kInlineSize];
  const Index size_;
  std::unique_ptr<float[]> heap_;
  float* data_ = inline_;
};

}  // namespace pyplex::kernels
