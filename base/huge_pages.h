// Transparent huge pages for a mapped file. The bridge includes this too, and links no library.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace pyplex::base {

/// With pages of 4 KiB. With larger ones, a huge page is too large to be of use.
inline constexpr std::size_t kHugePageSize = std::size_t{2} << 20;

/// Maps part of a file copy-on-write, at a multiple of kHugePageSize, since the kernel can use the
/// file's huge pages only there. Returns MAP_FAILED as mmap does.
inline void* mapForHugePages(int fd, std::uint64_t offset, std::size_t size, int protection) {
  // Few of the pages are ever written, so no swap space is set aside for them.
  constexpr int kFlags = MAP_PRIVATE | MAP_NORESERVE;
  const auto start = static_cast<off_t>(offset);
  if (size < kHugePageSize) return mmap(nullptr, size, protection, kFlags, fd, start);

  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t length = (size + page - 1) / page * page;
  void* room = mmap(nullptr, length + kHugePageSize, PROT_NONE, kFlags | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return MAP_FAILED;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(room) % kHugePageSize;
  char* const aligned = static_cast<char*>(room) + before;
  if (mmap(aligned, size, protection, kFlags | MAP_FIXED, fd, start) == MAP_FAILED) {
    munmap(room, length + kHugePageSize);
    return MAP_FAILED;
  }
  if (before > 0) munmap(room, before);
  munmap(aligned + length, kHugePageSize - before);
  return aligned;
}

}  // namespace pyplex::base
