// The randomness of the property tests. PYPLEX_TEST_SEED sets the seed, which is 1 otherwise.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iterator>

namespace pyplex::testing {

/// The first call prints it.
inline std::uint64_t testSeed() {
  static const std::uint64_t seed = [] {
    const char* text = std::getenv("PYPLEX_TEST_SEED");
    const unsigned long long value = text != nullptr ? std::strtoull(text, nullptr, 10) : 1;
    std::printf("PYPLEX_TEST_SEED=%llu\n", value);
    std::fflush(stdout);
    return value;
  }();
  return seed;
}

/// SplitMix64. Unlike the standard distributions, it gives the same numbers with every library.
class Random {
 public:
  /// Each case or thread takes a `stream` of its own.
  explicit Random(std::uint64_t stream) : state_(testSeed()) { state_ = bits() ^ stream << 32; }

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
  }
  std::size_t below(std::size_t count) { return bits() % count; }
  bool oneIn(std::size_t count) { return below(count) == 0; }

  template <typename Items>
  auto oneOf(const Items& items) {
    return *std::next(std::begin(items), static_cast<std::ptrdiff_t>(below(std::size(items))));
  }

 private:
  std::uint64_t state_;
};

}  // namespace pyplex::testing
