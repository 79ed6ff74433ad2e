#include "loader/heap/segment.h"

#include <sys/mman.h>

#include <cerrno>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {
namespace {

// Not Mapping::anonymous: its exception would need memory just when memory has run out.
std::byte* mapAligned(std::size_t size) {
  const std::size_t padded = size + kSegmentSize;
  void* address = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  auto* first = static_cast<std::byte*>(address);
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(first) % kSegmentSize;
  if (before != 0) munmap(first, before);
  munmap(first + before + size, kSegmentSize - before);
  return first + before;
}

}  // namespace

std::atomic<bool> Segment::taken[kSlots];

void Segment::setTaken(bool value) noexcept {
  taken[reinterpret_cast<std::uintptr_t>(this) / kSegmentSize].store(value,
                                                                     std::memory_order_relaxed);
}

Segment* Segment::create(Heap& heap, std::size_t size) noexcept {
  // Its members start as zeros, and most of them are never touched.
  auto* segment = reinterpret_cast<Segment*>(mapAligned(size));
  if (!segment) return nullptr;
  // With 16K pages, the first write could make all of it resident, as one huge page.
  if (size == kSegmentSize && systemPageSize() != 4096) madvise(segment, size, MADV_NOHUGEPAGE);
  segment->heap = &heap;
  segment->size = size;
  segment->setTaken(true);
  return segment;
}

void Segment::destroy() noexcept {
  setTaken(false);
  munmap(this, size);
}

Segment* Segment::grow(std::size_t newSize) noexcept {
  if (mremap(this, size, newSize, 0) != MAP_FAILED) {
    size = newSize;
    return this;
  }
  // Any other cause would stop a move too, as when an madvise has split the mapping.
  if (errno != ENOMEM) return nullptr;
  auto* moved = reinterpret_cast<Segment*>(mapAligned(newSize));
  if (!moved) return nullptr;
  setTaken(false);
  if (mremap(this, size, newSize, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == MAP_FAILED) {
    // Some kernels have unmapped the target by now, and it may be reused. So it is leaked.
    setTaken(true);
    return nullptr;
  }
  moved->size = newSize;
  moved->setTaken(true);
  return moved;
}

void Segment::preferHugePages(std::size_t offset) noexcept {
  // With 16K or 64K pages, a huge page would be a whole segment or more.
  if (systemPageSize() == 4096) madvise(bytes() + offset, size - offset, MADV_HUGEPAGE);
}

}  // namespace pyplex::loader::detail
