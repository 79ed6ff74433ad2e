// A namespace's own malloc, so that all of its memory can be given back at once.
//
// Blocks of up to 32 KiB are cut from runs of one size class, and pass through a cache that the
// thread has to itself (ThreadCache). Larger ones are runs of pages (page_pool.h), or mappings.
//
// The usual allocators do not fit here. Their heaps and caches belong to one thread each, so their
// cost grows with threads times interpreters, and a private copy of one needs initial-exec TLS.
#pragma once

#include <mutex>

#include "loader/heap/filled_sizes.h"
#include "loader/heap/page_pool.h"

namespace pyplex::loader::detail {

class Heap;

/// Free small blocks that one thread may use without a lock.
struct ThreadCache {
  struct Bin {
    FreeBlock* first;
    /// How many more blocks the bin may take.
    std::size_t room;
  };

  explicit ThreadCache(Heap& owner) noexcept;

  Heap* const heap;
  Bin bins[kSmallClasses];
};

/// Any thread may call it. It must outlive every thread that has used it.
class Heap {
 public:
  Heap();
  Heap(const Heap&) = delete;
  ~Heap();

  /// A block of a small class, or null if memory has run out. It stocks the cache, if there is one.
  void* allocateSmall(unsigned sizeClass, ThreadCache* cache) noexcept;
  /// Null if memory has run out. `alignment` is a power of two, up to kMaxAlignment.
  void* allocateLarge(std::size_t size, std::size_t alignment, bool zero) noexcept;
  /// Frees a block of any size. If it is small and its bin is full, frees half of the bin too.
  void deallocate(void* block, ThreadCache* cache) noexcept;
  /// Gives a large block a new large size without a copy, and returns where it is. Null if it
  /// cannot, which changes nothing.
  void* resizeLarge(void* block, std::size_t size) noexcept;
  static std::size_t usableSize(const void* block) noexcept;

  /// A thread has one cache at a time, and swaps it as it moves between heaps. So the memory in
  /// caches grows with threads plus heaps. Null if memory has run out.
  ThreadCache* borrowCache() noexcept;
  void returnCache(ThreadCache* cache) noexcept;

  /// The pages that hold a block. It takes no lock, so a thread that is stuck cannot hold it up.
  std::size_t bytesInUse() const noexcept {
    return (dense_.pagesInUse() + sparse_.pagesInUse()) * kHeapPage + dedicatedBytes_;
  }
  /// Returns the free pages to the system, and forgets which sizes were filled.
  void trim() noexcept;
  /// Returns all but a few free pages, for a heap that is idle but will be used as before.
  void rest() noexcept;
  /// Unmaps every block, in use or not. Only returnCache, bytesInUse, trim and rest may follow.
  void release() noexcept;

  // For a namespace that has crashed, where a thread may have stopped with the heap's lock.
  void leaveOutOfForks() noexcept;
  /// Like release, but the addresses stay mapped. It does nothing if the lock is held.
  void wipe() noexcept;

  static constexpr std::size_t kMaxAlignment = kSegmentSize / 2;

 private:
  friend struct List<Heap>;
  friend struct AllHeaps;
  static constexpr std::size_t kMaxIdleCaches = 4;

  void* allocateDedicated(std::size_t size, std::size_t alignment, bool zero) noexcept;
  void deallocateLarge(void* block) noexcept;
  PagePool& poolOf(const Segment& segment) noexcept { return segment.dense ? dense_ : sparse_; }
  // These three need the mutex.
  FreeBlock* takeBlock(unsigned sizeClass) noexcept;
  void giveBlock(FreeBlock* block, unsigned sizeClass) noexcept;
  void drain(ThreadCache::Bin& bin, unsigned sizeClass, std::size_t count) noexcept;

  std::mutex mutex_;  // guards all below, but for the links, which AllHeaps::mutex guards
  PagePool dense_{*this, true};
  PagePool sparse_{*this, false};
  FilledSizes filled_;
  /// By class, the runs that have a block to give.
  List<Run> available_[kSmallClasses];
  List<Segment> dedicated_;
  std::atomic<std::size_t> dedicatedBytes_{0};
  ThreadCache* idleCaches_[kMaxIdleCaches] = {};
  std::size_t idleCount_ = 0;
  bool released_ = false;

  Heap* next = nullptr;
  Heap* previous = nullptr;
};

}  // namespace pyplex::loader::detail
