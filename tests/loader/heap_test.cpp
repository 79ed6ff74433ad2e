// A namespace's own malloc, through the symbols that its libraries are bound to.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <random>
#include <thread>

#include "loader/heap/segment.h"
#include "loader/heap/size_classes.h"
#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

struct PrivateHeap {
  Namespace space{withPrivateHeap()};
  Library library = space.load(fixture("workload"));
  void* (*malloc)(size_t) = library.symbol<void*(size_t)>("malloc");
  void* (*calloc)(size_t, size_t) = library.symbol<void*(size_t, size_t)>("calloc");
  void* (*realloc)(void*, size_t) = library.symbol<void*(void*, size_t)>("realloc");
  void* (*memalign)(size_t, size_t) = library.symbol<void*(size_t, size_t)>("memalign");
  void (*free)(void*) = library.symbol<void(void*)>("free");
  size_t (*usableSize)(void*) = library.symbol<size_t(void*)>("malloc_usable_size");
};

// Marks a block at intervals, so that large ones stay cheap to check.
struct Block {
  void mark() const {
    for (size_t i = 0; i < size; i += step()) data[i] = tag;
    if (size != 0) data[size - 1] = tag;
  }
  bool holds(unsigned char value, size_t upTo) const {
    for (size_t i = 0; i < upTo; i += step()) {
      if (data[i] != value) return false;
    }
    return upTo != size || size == 0 || data[size - 1] == value;
  }
  size_t step() const { return size < 4096 ? 1 : size < (4 << 20) ? 4096 : 4 << 20; }

  unsigned char* data = nullptr;
  size_t size = 0;
  unsigned char tag = 0;
};

// One random operation on a slot. False if a block has been damaged or is not what was asked for.
bool churn(const PrivateHeap& heap, Block& block, std::mt19937_64& random) {
  if (!block.holds(block.tag, block.size)) return false;
  const size_t size = random() % (size_t{2} << random() % (random() % 64 == 0 ? 27 : 17));
  Block next = {nullptr, size, static_cast<unsigned char>(random() % 255 + 1)};
  const auto take = [&](void* pointer) { next.data = static_cast<unsigned char*>(pointer); };
  size_t alignment = 16;
  const auto choice = random() % 4;
  if (choice != 0) heap.free(block.data);
  if (choice == 0) {
    take(heap.realloc(block.data, ++next.size));
    block.data = next.data;
    if (!block.holds(block.tag, std::min(block.size, next.size))) return false;
  } else if (choice == 1) {
    take(heap.calloc(1, size));
    if (!next.holds(0, size)) return false;
  } else if (choice == 2) {
    alignment <<= random() % 18;
    take(heap.memalign(alignment, size));
  } else {
    take(heap.malloc(size));
  }
  (block = next).mark();
  return next.data && reinterpret_cast<std::uintptr_t>(next.data) % alignment == 0 &&
         heap.usableSize(next.data) >= next.size;
}

TEST(Heap, EachSizeHasTheSmallestClassThatHoldsIt) {
  for (size_t size = 1; size <= 2 * detail::kMaxSmallSize; ++size) {
    ASSERT_GE(detail::sizeOfClass(detail::classOf(size)), size);
    ASSERT_LT(detail::sizeOfClass(detail::classOf(size) - 1), size);
  }
}

TEST(Heap, BlocksSurviveRandomUseByThreadsThatMoveBetweenHeaps) {
  PrivateHeap heaps[2];
  std::vector<Block> blocks(1000);
  std::vector<std::mutex> locks(blocks.size());
  std::atomic<int> failures{0};
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 6; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937_64 random(seed);
      for (int turn = 0; turn < 8000 && failures == 0; ++turn) {
        const size_t slot = random() % blocks.size();
        const std::lock_guard lock(locks[slot]);
        if (!churn(heaps[turn / 50 % 2], blocks[slot], random)) ++failures;
        if (turn % 2000 == 0) heaps[seed % 2].space.trim();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(failures, 0);
  for (PrivateHeap& heap : heaps) heap.space.release();
}

TEST(Heap, ABufferThatGrowsPastASegmentKeepsItsContents) {
  PrivateHeap heap;
  auto* buffer = static_cast<size_t*>(heap.malloc(8));
  buffer[0] = 1;
  size_t count = 1;
  for (; count < (size_t{16} << 20); count *= 2) {
    buffer = static_cast<size_t*>(heap.realloc(buffer, 2 * count * sizeof *buffer));
    buffer[2 * count - 1] = 2 * count;
  }
  for (size_t i = 1; i <= count; i *= 2) EXPECT_EQ(buffer[i - 1], i);
  heap.free(buffer);
  EXPECT_FALSE(isMapped(buffer));
}

TEST(Heap, FreePagesGoBackBeyondALimitAndOnATrim) {
  PrivateHeap heap;
  std::vector<void*> blocks(160);
  // Only pages that are used again and again are kept.
  for (int round = 0; round < 2; ++round) {
    for (void*& block : blocks) block = std::memset(heap.malloc(1 << 20), 1, 1 << 20);
    for (void* block : blocks) heap.free(block);
  }
  EXPECT_LE(std::count_if(blocks.begin(), blocks.end(), isMapped), 128);
  heap.space.trim();
  EXPECT_EQ(std::count_if(blocks.begin(), blocks.end(), isMapped), 0);
}

TEST(Heap, OnlyABlockInThePlaceOfAFilledOneIsDense) {
  PrivateHeap heap;
  const auto isDense = [](void* block) { return detail::Segment::of(block).dense; };
  for (const size_t size : {size_t{1} << 20, size_t{40} << 20}) {
    heap.free(std::memset(heap.malloc(size), 1, 100));
    void* filled = std::memset(heap.malloc(size), 1, size);
    EXPECT_FALSE(isDense(filled));
    heap.free(filled);
    EXPECT_TRUE(isDense(heap.malloc(size)));
    EXPECT_FALSE(isDense(heap.malloc(size)));
  }
}

TEST(Heap, CountsThePagesInUse) {
  PrivateHeap heap;
  constexpr size_t kMiB = 1 << 20;
  const size_t before = heap.space.heapBytes();
  void* block = heap.malloc(kMiB);
  // A run that grows and shrinks, then a mapping that grows, and then a run again.
  for (const size_t size : {3 * kMiB, 2 * kMiB, 40 * kMiB, 100 * kMiB, kMiB}) {
    block = heap.realloc(block, size);
    EXPECT_GE(heap.space.heapBytes(), before + size);
    EXPECT_LE(heap.space.heapBytes(), before + size + size / 8);
  }
  heap.free(block);
  EXPECT_EQ(heap.space.heapBytes(), before);
  heap.space.release();
  EXPECT_EQ(heap.space.heapBytes(), 0U);
}

TEST(Heap, ImpossibleRequestsFailAndKeepTheOldBlock) {
  PrivateHeap heap;
  for (const size_t size : {SIZE_MAX, SIZE_MAX - 8192, SIZE_MAX / 2, size_t{1} << 60}) {
    for (const size_t oldSize : {100, 100'000, 40'000'000}) {
      auto* block = static_cast<char*>(heap.calloc(1, oldSize));
      block[0] = 'x';
      errno = 0;
      EXPECT_EQ(heap.realloc(block, size), nullptr);
      EXPECT_EQ(errno, ENOMEM);
      EXPECT_EQ(block[0], 'x');
      heap.free(block);
    }
    EXPECT_EQ(heap.malloc(size), nullptr);
    EXPECT_EQ(heap.memalign(4096, size), nullptr);
    EXPECT_EQ(heap.calloc(size, 16), nullptr);
  }
  void* result = nullptr;
  EXPECT_EQ(heap.library.symbol<int(void**, size_t, size_t)>("posix_memalign")(&result, 24, 8),
            EINVAL);
}

TEST(Heap, CopiesOfTextGoWithIt) {
  PrivateHeap heap;
  char* whole = heap.library.symbol<char*(const char*)>("strdup")("whole");
  char* part = heap.library.symbol<char*(const char*, size_t)>("strndup")("partly", 4);
  wchar_t* wide = heap.library.symbol<wchar_t*(const wchar_t*)>("wcsdup")(L"wide");
  EXPECT_STREQ(whole, "whole");
  EXPECT_STREQ(part, "part");
  EXPECT_STREQ(wide, L"wide");
  heap.space.release();
  EXPECT_FALSE(isMapped(whole) || isMapped(part) || isMapped(wide));
}

TEST(Heap, BlocksPassToAndFromGlibc) {
  PrivateHeap heap;
  auto* text = static_cast<char*>(heap.realloc(strdup("from glibc"), 100'000));
  EXPECT_STREQ(text, "from glibc");
  EXPECT_GE(heap.usableSize(text), 100'000U);
  heap.free(text);
  heap.free(nullptr);

  std::string input = std::string(5000, 'x') + "\nrest";
  FILE* stream = fmemopen(input.data(), input.size(), "r");
  size_t size = 16;
  auto* line = static_cast<char*>(heap.malloc(size));
  EXPECT_EQ(heap.library.symbol<ssize_t(char**, size_t*, FILE*)>("getline")(&line, &size, stream),
            5001);
  heap.free(line);
  fclose(stream);

  EXPECT_EQ(heap.space.load(fixture("giver")).symbol<size_t()>("appendToOwnBlock")(), 501U);
}

TEST(Heap, AChildCanAllocateWhateverOtherThreadsWereDoingAtTheFork) {
  PrivateHeap heap;
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) heap.free(heap.malloc(100'000));
  });
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(contains(inChild([&] { heap.free(heap.malloc(100'000)); }), "exit 0"));
  }
  done = true;
  busy.join();
}

}  // namespace
}  // namespace pyplex::loader::test
