#include "loader/heap/page_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {
namespace {

using State = Run::State;

// As much as one of glibc's arenas may keep at its end.
constexpr std::size_t kMaxDirtyPages = 64 * 1024 * 1024 / kHeapPage;
// Reusing a sparse block's pages saves few faults.
constexpr std::size_t kMaxSparseDirtyPages = kMaxDirtyPages / 8;
// A heap that stays below this has no use for huge pages, which would round it up.
constexpr std::size_t kSmallHeap = 8 * 1024 * 1024;

// Every run in a bin is at least as long as the bin's class says, counting a page as 16 bytes.
unsigned binOf(std::size_t pages) { return classOf(16 * pages + 1) - 1; }

std::size_t indexOf(Run& run) { return &run - Segment::of(&run).runs; }

Run* following(Run& run) {
  return indexOf(run) + run.pages < kSegmentPages ? &run + run.pages : nullptr;
}

Run* preceding(Run& run) {
  return indexOf(run) > kHeaderPages ? &Segment::of(&run).runs[(&run)[-1].head] : nullptr;
}

void setLength(Run& run, std::size_t pages) {
  run.pages = static_cast<std::uint16_t>(pages);
  (&run)[pages - 1].head = static_cast<std::uint16_t>(indexOf(run));
}

// Cuts a run that is in no list after `pages`, and returns the rest. Both count as in use.
Run& split(Run& run, std::size_t pages) {
  Run& rest = (&run)[pages];
  setLength(rest, run.pages - pages);
  setLength(run, pages);
  run.state = rest.state = State::InUse;
  return rest;
}

// The system's pages may be larger than ours, and it refuses to drop locked ones.
void dropContents(Run& run) {
  const auto start = reinterpret_cast<std::uintptr_t>(run.start());
  const std::uintptr_t end = start + run.pages * kHeapPage;
  const std::uintptr_t innerStart = std::min(alignUp(start, systemPageSize()), end);
  const std::uintptr_t innerEnd = std::max(alignDown(end, systemPageSize()), innerStart);
  const auto zero = [](std::uintptr_t from, std::uintptr_t to) {
    std::memset(reinterpret_cast<void*>(from), 0, to - from);
  };
  if (madvise(reinterpret_cast<void*>(innerStart), innerEnd - innerStart, MADV_DONTNEED) != 0) {
    zero(innerStart, innerEnd);
  }
  zero(start, innerStart);
  zero(innerEnd, end);
}

}  // namespace

Run& PagePool::insert(Run& run, State state) noexcept {
  Run* whole = &run;
  if (Run* after = following(run); after && after->state == state) {
    remove(*after);
    setLength(run, run.pages + after->pages);
  }
  if (Run* before = preceding(run); before && before->state == state) {
    remove(*before);
    setLength(*before, before->pages + run.pages);
    whole = before;
  }
  whole->state = state;
  bins_[static_cast<int>(state)][binOf(whole->pages)].push(*whole);
  if (state == State::Dirty) dirtyPages_ += whole->pages;
  return *whole;
}

void PagePool::remove(Run& run) noexcept {
  bins_[static_cast<int>(run.state)][binOf(run.pages)].remove(run);
  if (run.state == State::Dirty) dirtyPages_ -= run.pages;
  run.state = State::InUse;
}

Run* PagePool::find(State state, std::size_t pages) noexcept {
  constexpr int kMaxTries = 8;  // only the first bin can hold runs that are too short
  for (unsigned bin = binOf(pages); bin < kBins; ++bin) {
    Run* run = bins_[static_cast<int>(state)][bin].first;
    for (int tries = 0; run && tries < kMaxTries; ++tries, run = run->next) {
      if (run->pages >= pages) return run;
    }
  }
  return nullptr;
}

bool PagePool::addSegment() noexcept {
  Segment* segment = Segment::create(heap_, kSegmentSize);
  if (!segment) return false;
  segment->dense = isDense_;
  if (isDense_) {
    segment->preferHugePages(segments_.first ? 0 : kSmallHeap);
  } else {
    madvise(segment, kSegmentSize, MADV_NOHUGEPAGE);
  }
  segments_.push(*segment);
  setLength(segment->runs[kHeaderPages], kMaxRunPages);
  insert(segment->runs[kHeaderPages], State::Clean);
  return true;
}

Run* PagePool::take(std::size_t pages, std::size_t alignment, bool& zeroed) noexcept {
  const std::size_t needed = pages + alignment - 1;
  Run* run = find(State::Dirty, needed);
  if (!run) run = find(State::Clean, needed);
  if (!run) {
    // Dirty and clean runs may be long enough together.
    if (!addSegment()) purge(0);
    run = find(State::Clean, needed);
    if (!run) return nullptr;
  }
  const State state = run->state;
  zeroed = state == State::Clean;
  remove(*run);
  if (const std::size_t before = -indexOf(*run) % alignment) {
    Run& skipped = *run;
    run = &split(skipped, before);
    insert(skipped, state);
  }
  if (run->pages > pages) insert(split(*run, pages), state);
  pagesInUse_ += pages;
  return run;
}

void PagePool::giveBack(Run& run) noexcept {
  // numpy asks for huge pages for an array of this size. The next block here must not inherit that.
  constexpr std::size_t kNumpysThreshold = 4 * 1024 * 1024 / kHeapPage;
  if (!isDense_ && run.pages >= kNumpysThreshold) {
    madvise(run.start(), run.pages * kHeapPage, MADV_NOHUGEPAGE);
  }
  pagesInUse_ -= run.pages;
  insert(run, State::Dirty);
  const std::size_t most = isDense_ ? kMaxDirtyPages : kMaxSparseDirtyPages;
  if (dirtyPages_ > most) purge(most * 3 / 4);
}

bool PagePool::resize(Run& run, std::size_t pages) noexcept {
  if (pages <= run.pages) {
    if (pages < run.pages) giveBack(split(run, pages));
    return true;
  }
  Run* after = following(run);
  if (!after || after->state == State::InUse || run.pages + after->pages < pages) return false;
  pagesInUse_ += pages - run.pages;
  const State state = after->state;
  remove(*after);
  setLength(run, run.pages + after->pages);
  if (run.pages > pages) insert(split(run, pages), state);
  return true;
}

// Short runs go first, since they are the least likely to serve a tensor.
void PagePool::purge(std::size_t pagesToKeep) noexcept {
  for (List<Run>& bin : bins_[static_cast<int>(State::Dirty)]) {
    while (bin.first && dirtyPages_ > pagesToKeep) {
      Run& run = *bin.first;
      remove(run);
      dropContents(run);
      Run& whole = insert(run, State::Clean);
      if (whole.pages < kMaxRunPages) continue;
      remove(whole);
      segments_.remove(Segment::of(&whole));
      Segment::of(&whole).destroy();
    }
  }
}

void PagePool::clear() noexcept {
  while (Segment* segment = segments_.first) {
    segments_.remove(*segment);
    segment->destroy();
  }
  for (auto& bins : bins_) std::fill(std::begin(bins), std::end(bins), List<Run>());
  dirtyPages_ = 0;
  pagesInUse_ = 0;
}

}  // namespace pyplex::loader::detail
