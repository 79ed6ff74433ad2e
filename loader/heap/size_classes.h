// Sizes are rounded up to a class: steps of 16 bytes up to 256, and then eight steps to a doubling.
#pragma once

#include <cstddef>

namespace pyplex::loader::detail {

/// Class 0 is for size 0, and has no blocks.
constexpr unsigned classOf(std::size_t size) {
  if (size <= 256) return static_cast<unsigned>((size + 15) / 16);
  const unsigned shift = 60 - __builtin_clzll(size - 1);
  return static_cast<unsigned>(8 * (shift - 5) + ((size - 1) >> shift) + 9);
}

constexpr std::size_t sizeOfClass(unsigned sizeClass) {
  if (sizeClass <= 16) return 16 * std::size_t{sizeClass};
  return std::size_t{(sizeClass - 17) % 8 + 9} << ((sizeClass - 17) / 8 + 5);
}

/// A larger block gets a run of pages to itself.
constexpr std::size_t kMaxSmallSize = 32 * 1024;
constexpr unsigned kSmallClasses = classOf(kMaxSmallSize) + 1;

}  // namespace pyplex::loader::detail
