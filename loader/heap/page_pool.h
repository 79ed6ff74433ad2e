#pragma once

#include "loader/heap/segment.h"
#include "loader/heap/size_classes.h"

namespace pyplex::loader::detail {

/// Cuts a heap's segments into runs, and joins them again. The heap's lock guards it.
///
/// Freed pages stay in memory up to a limit, and are used first: a model frees and allocates the
/// same tensors on every call, and would otherwise fault them in each time.
class PagePool {
 public:
  /// A dense pool is for blocks that are expected to be filled, and asks for huge pages.
  PagePool(Heap& heap, bool isDense) noexcept : heap_(heap), isDense_(isDense) {}

  /// A run that starts at a multiple of `alignment` pages, or null if memory has run out.
  /// `pages + alignment - 1` is at most kMaxRunPages. Sets `zeroed` if it reads as zeros.
  Run* take(std::size_t pages, std::size_t alignment, bool& zeroed) noexcept;
  void giveBack(Run& run) noexcept;
  /// Makes a run longer or shorter where it is. False if its neighbour is in the way.
  bool resize(Run& run, std::size_t pages) noexcept;

  /// The pages that are taken. It needs no lock.
  std::size_t pagesInUse() const noexcept { return pagesInUse_.load(std::memory_order_relaxed); }

  /// Returns dirty pages to the system until no more than this many are left.
  void purge(std::size_t pagesToKeep) noexcept;
  /// Unmaps everything, in use or not.
  void clear() noexcept;
  Segment* firstSegment() const noexcept { return segments_.first; }

 private:
  static constexpr unsigned kBins = classOf(16 * kSegmentPages) + 1;

  Run* find(Run::State state, std::size_t pages) noexcept;
  bool addSegment() noexcept;
  /// Lists a run as free, together with any neighbours in the same state, and returns the whole.
  Run& insert(Run& run, Run::State state) noexcept;
  void remove(Run& run) noexcept;

  Heap& heap_;
  const bool isDense_;
  List<Segment> segments_;
  /// The free runs, by state and by length.
  List<Run> bins_[2][kBins];
  std::size_t dirtyPages_ = 0;
  std::atomic<std::size_t> pagesInUse_{0};
};

}  // namespace pyplex::loader::detail
