#include "loader/heap/heap.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {
namespace {

struct ClassShape {
  std::uint16_t pages;
  std::uint16_t blocks;
  std::uint16_t cached;
};

constexpr std::array<ClassShape, kSmallClasses> kShapes = [] {
  std::array<ClassShape, kSmallClasses> shapes{};
  for (unsigned sizeClass = 1; sizeClass < kSmallClasses; ++sizeClass) {
    const std::size_t size = sizeOfClass(sizeClass);
    std::size_t pages = 1;
    while (pages * kHeapPage % size > pages * kHeapPage / 32) ++pages;
    shapes[sizeClass] = {static_cast<std::uint16_t>(pages),
                         static_cast<std::uint16_t>(pages * kHeapPage / size),
                         static_cast<std::uint16_t>(std::clamp<std::size_t>(8192 / size, 2, 64))};
  }
  return shapes;
}();

std::size_t pagesFor(std::size_t size) { return (size + kHeapPage - 1) / kHeapPage; }

// A larger size could overflow as it is rounded, and no system would grant it.
constexpr std::size_t kMaxBlockSize = PTRDIFF_MAX - 2 * kSegmentSize;

constexpr std::size_t kMaxArenaSize = 1024 * 1024;

// A segment fills its whole slot of the address space, so that nothing else can lie there.
std::size_t mappingSizeFor(std::size_t bytes) {
  return std::max<std::size_t>(alignUp(bytes, systemPageSize()), kSegmentSize);
}

}  // namespace

/// Holds every heap's lock across a fork, so that the child finds them whole.
struct AllHeaps {
  static inline constinit std::mutex mutex;
  static inline constinit List<Heap> list;

  static void lock() {
    mutex.lock();
    for (Heap* heap = list.first; heap; heap = heap->next) heap->mutex_.lock();
  }
  static void unlock() {
    for (Heap* heap = list.first; heap; heap = heap->next) heap->mutex_.unlock();
    mutex.unlock();
  }
};

namespace {

[[gnu::constructor]] void holdHeapsAcrossForks() {
  pthread_atfork(AllHeaps::lock, AllHeaps::unlock, AllHeaps::unlock);
}

}  // namespace

ThreadCache::ThreadCache(Heap& owner) noexcept : heap(&owner) {
  for (unsigned i = 0; i < kSmallClasses; ++i) bins[i] = {nullptr, kShapes[i].cached};
}

Heap::Heap() {
  const std::lock_guard lock(AllHeaps::mutex);
  AllHeaps::list.push(*this);
}

Heap::~Heap() { release(); }

FreeBlock* Heap::takeBlock(unsigned sizeClass) noexcept {
  const ClassShape shape = kShapes[sizeClass];
  Run* run = available_[sizeClass].first;
  if (!run) {
    bool zeroed = false;
    run = dense_.take(shape.pages, 1, zeroed);
    if (!run) return nullptr;
    const std::size_t first = Segment::pageOf(run->start());
    for (std::size_t i = 0; i < shape.pages; ++i) {
      Segment::of(run).classes[first + i] = static_cast<std::uint8_t>(sizeClass);
      run[i].head = static_cast<std::uint16_t>(first);
    }
    run->freeBlocks = nullptr;
    run->used = run->carved = 0;
    available_[sizeClass].push(*run);
  }
  FreeBlock* block = run->freeBlocks;
  if (block) {
    run->freeBlocks = block->next;
  } else {
    block = reinterpret_cast<FreeBlock*>(run->start() + run->carved++ * sizeOfClass(sizeClass));
  }
  if (++run->used == shape.blocks) available_[sizeClass].remove(*run);
  return block;
}

void Heap::giveBlock(FreeBlock* block, unsigned sizeClass) noexcept {
  Segment& segment = Segment::of(block);
  Run& run = segment.runs[segment.runs[Segment::pageOf(block)].head];
  if (run.used == kShapes[sizeClass].blocks) available_[sizeClass].push(run);
  block->next = std::exchange(run.freeBlocks, block);
  if (--run.used > 0) return;
  available_[sizeClass].remove(run);
  std::fill_n(&segment.classes[Segment::pageOf(run.start())], run.pages, 0);
  dense_.giveBack(run);
}

void Heap::drain(ThreadCache::Bin& bin, unsigned sizeClass, std::size_t count) noexcept {
  for (; bin.first && count > 0; --count, ++bin.room) {
    giveBlock(std::exchange(bin.first, bin.first->next), sizeClass);
  }
}

void* Heap::allocateSmall(unsigned sizeClass, ThreadCache* cache) noexcept {
  const std::lock_guard lock(mutex_);
  FreeBlock* const result = takeBlock(sizeClass);
  if (!result || !cache) return result;
  ThreadCache::Bin& bin = cache->bins[sizeClass];
  // In the order taken, so that consecutive allocations are neighbours in memory.
  FreeBlock** place = &bin.first;
  while (bin.room > kShapes[sizeClass].cached / 2U + 1) {
    FreeBlock* block = takeBlock(sizeClass);
    if (!block) break;
    block->next = std::exchange(*place, block);
    place = &block->next;
    --bin.room;
  }
  return result;
}

void* Heap::allocateLarge(std::size_t size, std::size_t alignment, bool zero) noexcept {
  if (size > kMaxBlockSize) return nullptr;
  const std::size_t pages = std::max<std::size_t>(pagesFor(size), 1);
  if (pages + pagesFor(alignment) - 1 > kMaxRunPages)
    return allocateDedicated(size, alignment, zero);
  // Such a block is an arena of another allocator, such as Python's, which fills it.
  const bool isArena = alignment > kHeapPage && size <= kMaxArenaSize;
  bool zeroed = false;
  std::unique_lock lock(mutex_);
  PagePool& pool = filled_.take(pages * kHeapPage) || isArena ? dense_ : sparse_;
  Run* run = pool.take(pages, pagesFor(alignment), zeroed);
  lock.unlock();
  if (!run) return nullptr;
  if (zero && !zeroed) std::memset(run->start(), 0, size);
  return run->start();
}

void* Heap::allocateDedicated(std::size_t size, std::size_t alignment, bool zero) noexcept {
  const std::size_t offset = alignUp(kHeaderPages * kHeapPage, alignment);
  Segment* segment = Segment::create(*this, mappingSizeFor(offset + size));
  if (!segment) return nullptr;
  segment->dedicated = true;
  std::unique_lock lock(mutex_);
  // Code that asks for this many zeros often relies on touching few of them.
  segment->dense = !zero && filled_.take(segment->size - offset);
  dedicated_.push(*segment);
  dedicatedBytes_ += segment->size;
  lock.unlock();
  if (segment->dense) segment->preferHugePages(0);
  return segment->bytes() + offset;
}

void Heap::deallocate(void* block, ThreadCache* cache) noexcept {
  const unsigned sizeClass = Segment::of(block).classes[Segment::pageOf(block)];
  if (sizeClass == 0) return deallocateLarge(block);
  const std::lock_guard lock(mutex_);
  giveBlock(static_cast<FreeBlock*>(block), sizeClass);
  if (cache && cache->bins[sizeClass].room == 0) {
    drain(cache->bins[sizeClass], sizeClass, kShapes[sizeClass].cached / 2);
  }
}

void Heap::deallocateLarge(void* block) noexcept {
  constexpr double kFilled = 0.75;
  Segment& segment = Segment::of(block);
  const std::size_t size = usableSize(block);
  const bool isDense = segment.dense;
  const bool wasFilled = isDense || residentShare(block, size) >= kFilled;
  std::unique_lock lock(mutex_);
  if (wasFilled) filled_.add(size);
  if (segment.dedicated) {
    dedicated_.remove(segment);
    dedicatedBytes_ -= segment.size;
    lock.unlock();
    return segment.destroy();
  }
  poolOf(segment).giveBack(segment.runs[Segment::pageOf(block)]);
  // The next block of this size will come from the other pool.
  if (wasFilled && !isDense) sparse_.purge(0);
}

void* Heap::resizeLarge(void* block, std::size_t size) noexcept {
  Segment& segment = Segment::of(block);
  const std::size_t page = Segment::pageOf(block);
  if (segment.classes[page] != 0 || size <= kMaxSmallSize || size > kMaxBlockSize) return nullptr;
  const std::lock_guard lock(mutex_);
  if (!segment.dedicated)
    return poolOf(segment).resize(segment.runs[page], pagesFor(size)) ? block : nullptr;
  const std::size_t offset = page * kHeapPage;
  if (offset + size <= segment.size) return size > segment.size / 2 ? block : nullptr;
  dedicated_.remove(segment);
  dedicatedBytes_ -= segment.size;
  // With some to spare, for code that grows a buffer a little at a time.
  Segment* moved = segment.grow(mappingSizeFor(offset + size + size / 16));
  dedicated_.push(moved ? *moved : segment);
  dedicatedBytes_ += dedicated_.first->size;
  return moved ? moved->bytes() + offset : nullptr;
}

std::size_t Heap::usableSize(const void* block) noexcept {
  const Segment& segment = Segment::of(block);
  const std::size_t page = Segment::pageOf(block);
  if (segment.classes[page] != 0) return sizeOfClass(segment.classes[page]);
  return segment.dedicated ? segment.size - page * kHeapPage : segment.runs[page].pages * kHeapPage;
}

ThreadCache* Heap::borrowCache() noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (idleCount_ > 0) return idleCaches_[--idleCount_];
  }
  return new (std::nothrow) ThreadCache(*this);
}

void Heap::returnCache(ThreadCache* cache) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (!released_ && idleCount_ < kMaxIdleCaches) {
      idleCaches_[idleCount_++] = cache;
      return;
    }
    for (unsigned i = 1; i < kSmallClasses && !released_; ++i) drain(cache->bins[i], i, SIZE_MAX);
  }
  delete cache;
}

void Heap::trim() noexcept {
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < idleCount_; ++i) {
    for (unsigned j = 1; j < kSmallClasses; ++j) drain(idleCaches_[i]->bins[j], j, SIZE_MAX);
  }
  dense_.purge(0);
  sparse_.purge(0);
  filled_.clear();
}

void Heap::rest() noexcept {
  // Enough that a small model's next call has no page faults.
  constexpr std::size_t kPagesToKeep = 16 * 1024 * 1024 / kHeapPage;
  // A thread that has crashed may hold the lock, and wipe() leaves the lists in pieces.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || released_) return;
  dense_.purge(kPagesToKeep);
  sparse_.purge(0);
}

void Heap::release() noexcept {
  std::size_t caches = 0;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(released_, true)) return;
    caches = std::exchange(idleCount_, 0);
    dense_.clear();
    sparse_.clear();
    dedicatedBytes_ = 0;
    while (Segment* segment = dedicated_.first) {
      dedicated_.remove(*segment);
      segment->destroy();
    }
  }
  while (caches > 0) delete idleCaches_[--caches];
  leaveOutOfForks();
}

void Heap::leaveOutOfForks() noexcept {
  const std::lock_guard lock(AllHeaps::mutex);
  AllHeaps::list.remove(*this);
}

void Heap::wipe() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || std::exchange(released_, true)) return;
  for (Segment* segment : {dense_.firstSegment(), sparse_.firstSegment(), dedicated_.first}) {
    // The crash may have overwritten a header.
    while (segment && Segment::find(segment) == segment && segment->heap == this) {
      const auto start = reinterpret_cast<std::uintptr_t>(segment);
      Segment* following = segment->next;
      detail::wipe({start, start + segment->size});
      // It may have held generated code, and a thread that returns there is traced by this.
      std::exchange(segment, following)->heap = this;
    }
  }
}

}  // namespace pyplex::loader::detail
