// A heap's memory comes in segments, which are aligned to their size. So an address tells whether a
// block is from any of our heaps, and where its bookkeeping is, with no header on the block.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace pyplex::loader::detail {

class Heap;

/// The heap's own unit, whatever the system's page size is.
constexpr std::size_t kHeapPage = 8 * 1024;
constexpr std::size_t kSegmentSize = 32 * 1024 * 1024;
constexpr std::size_t kSegmentPages = kSegmentSize / kHeapPage;

struct FreeBlock {
  FreeBlock* next;
};

/// A doubly linked list through its items' own `next` and `previous`.
template <typename Item>
struct List {
  void push(Item& item) {
    item.previous = nullptr;
    item.next = first;
    if (first) first->previous = &item;
    first = &item;
  }
  void remove(Item& item) {
    (item.previous ? item.previous->next : first) = item.next;
    if (item.next) item.next->previous = item.previous;
  }

  Item* first = nullptr;
};

/// Neighbouring pages with one use. Each page has a record, and the first page's describes the run.
struct Run {
  /// Clean pages are free, take no memory, and read as zeros. Dirty ones are free and may not.
  enum class State : std::uint8_t { Clean, Dirty, InUse };

  std::byte* start();

  Run* next;
  Run* previous;
  /// For a run of small blocks: those given back, how many are out, and how many were ever out.
  FreeBlock* freeBlocks;
  std::uint16_t used;
  std::uint16_t carved;
  std::uint16_t pages;
  /// The run's first page. It is valid in a run's last page, and in every page of small blocks.
  std::uint16_t head;
  State state;
};

/// Lies at the start of its own mapping.
struct Segment {
  /// Maps `size` bytes, which is at least kSegmentSize. Null if the system refuses.
  static Segment* create(Heap& heap, std::size_t size) noexcept;
  void destroy() noexcept;
  /// Makes it larger without a copy, and returns where it is. Null, and unchanged, on failure.
  Segment* grow(std::size_t newSize) noexcept;
  /// Asks for transparent huge pages from this offset on, unless they are too large to help.
  void preferHugePages(std::size_t offset) noexcept;

  /// Null for memory that is not from one of our heaps.
  static Segment* find(const void* pointer) noexcept {
    // Relaxed will do: a segment's creation happens before any use of its blocks.
    const std::uintptr_t slot = reinterpret_cast<std::uintptr_t>(pointer) / kSegmentSize;
    return slot < kSlots && taken[slot].load(std::memory_order_relaxed) ? &of(pointer) : nullptr;
  }
  static Segment& of(const void* pointer) noexcept {
    return *reinterpret_cast<Segment*>(reinterpret_cast<std::uintptr_t>(pointer) & -kSegmentSize);
  }
  static std::size_t pageOf(const void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer) / kHeapPage % kSegmentPages;
  }
  std::byte* bytes() noexcept { return reinterpret_cast<std::byte*>(this); }

  Heap* heap;
  Segment* next;
  Segment* previous;
  std::size_t size;
  /// It holds one block that is too large for a run, and `runs` is not used.
  bool dedicated;
  /// Its blocks are expected to be filled. See filled_sizes.h.
  bool dense;
  /// The size class of the small blocks in each page, or 0.
  std::uint8_t classes[kSegmentPages];
  Run runs[kSegmentPages];

 private:
  /// The kernel gives addresses of more than 48 bits only to an mmap that asks for one.
  static constexpr std::size_t kSlots = (std::size_t{1} << 48) / kSegmentSize;
  [[gnu::visibility("hidden")]] static std::atomic<bool> taken[kSlots];

  void setTaken(bool value) noexcept;
};

constexpr std::size_t kHeaderPages = (sizeof(Segment) + kHeapPage - 1) / kHeapPage;
constexpr std::size_t kMaxRunPages = kSegmentPages - kHeaderPages;

inline std::byte* Run::start() {
  Segment& segment = Segment::of(this);
  return segment.bytes() + (this - segment.runs) * kHeapPage;
}

}  // namespace pyplex::loader::detail
