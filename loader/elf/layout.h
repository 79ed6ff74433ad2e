// Turns segments into as few mappings as is safe. The kernel allows a process 65,530 of them, and a
// copy of Python and torch has about 150 libraries.
#pragma once

#include "loader/elf/headers.h"

namespace pyplex::loader::detail {

/// One mmap call. Here and in Layout, addresses are link-time ones.
struct Region {
  AddressRange pages;
  int protection = 0;
  bool anonymous = false;
  std::uint64_t fileOffset = 0;
};

struct Layout {
  /// In order, with no gaps. None is both writable and executable.
  std::vector<Region> regions;
  /// The bytes to clear where a segment's zeroed part begins in the middle of a page.
  std::vector<AddressRange> zeroed;
  /// The pages that become read-only after relocation.
  AddressRange relro;
  /// The load bias must be a multiple of this.
  std::uint64_t alignment = 0;

  AddressRange extent() const { return {regions.front().pages.start, regions.back().pages.end}; }
};

/// Takes the result of parseSegments. Throws FileError if it cannot be mapped with such pages.
Layout planLayout(std::span<const Elf64_Phdr> segments, std::uint64_t pageSize);

}  // namespace pyplex::loader::detail
