// Refuses a model before unpacking it could exhaust the machine's memory.
#pragma once

#include <cstdint>

#include "runtime/archive/archive.h"

namespace pyplex::archive {

class MemoryBudget {
 public:
  /// For a folder, in which nothing is compressed.
  explicit MemoryBudget(const Limits& limits);
  /// For a file of `packedSize` bytes.
  MemoryBudget(const Limits& limits, std::uint64_t packedSize);

  /// Throws FormatError unless the model may unpack to `size` bytes, with `working` more for a
  /// while.
  void check(std::uint64_t size, std::uint64_t working = 0) const;

 private:
  std::uint64_t available_;
  std::uint64_t packedSize_ = 0;
  std::uint64_t plausible_;
};

/// a + b, or the largest value if that overflows. Sizes in a file are not to be trusted.
inline std::uint64_t saturatingAdd(std::uint64_t a, std::uint64_t b) {
  return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

}  // namespace pyplex::archive
