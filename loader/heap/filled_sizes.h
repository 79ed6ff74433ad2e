// Which large blocks get huge pages.
//
// Huge pages save faults and TLB misses, but one touched byte makes 2 MiB resident. A model fills
// its activations, and allocates them again on every call. A cache it may allocate once, and barely
// touch. So a block gets huge pages only in the place of one of its size that was filled and freed.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "loader/heap/size_classes.h"

namespace pyplex::loader::detail {

/// Counts, by size class, the filled blocks that were freed. The heap's lock guards it.
class FilledSizes {
 public:
  void add(std::size_t size) noexcept {
    std::uint16_t& count = counts_[classOf(size)];
    count = static_cast<std::uint16_t>(std::min(count + 1, UINT16_MAX));
  }
  /// Returns whether there was one.
  bool take(std::size_t size) noexcept {
    std::uint16_t& count = counts_[classOf(size)];
    if (count == 0) return false;
    --count;
    return true;
  }
  void clear() noexcept { counts_ = {}; }

 private:
  std::array<std::uint16_t, classOf(SIZE_MAX) + 1> counts_{};
};

}  // namespace pyplex::loader::detail
