// Refuses a model before unpacking it could exhaust the machine's memory.
#pragma once

#include <cstdint>
#include <limits>

namespace pyplex::archive {

/// A file may unpack to `allowance` plus `expansion` times its own size, and never to more than
/// `maxBytes` or the memory that is available.
struct Limits {
  std::uint64_t allowance = std::uint64_t{512} << 20;
  std::uint64_t expansion = 100;
  std::uint64_t maxBytes = std::numeric_limits<std::uint64_t>::max();
};

class MemoryBudget {
 public:
  /// For a folder, in which nothing is compressed.
  explicit MemoryBudget(const Limits& limits);
  /// For a file of `packedSize` bytes.
  MemoryBudget(const Limits& limits, std::uint64_t packedSize);

  /// Throws FormatError unless the model may unpack to `size` bytes, and use `working` more
  /// while it does.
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
