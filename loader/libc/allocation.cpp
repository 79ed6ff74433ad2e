// malloc and its family, for a namespace with a private heap.
//
// glibc's own functions, such as realpath, still allocate from the host's heap. So whatever takes a
// block accepts either kind, and a block stays in the heap that it came from.
#include <malloc.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <cwchar>

#include "loader/heap/heap.h"
#include "loader/libc/overrides.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {
namespace {

using Unused = std::uintptr_t;

ThreadCache* cacheIfOf(const Heap* heap) {
  ThreadCache* cache = pyplexThread.cache;
  return cache && cache->heap == heap ? cache : nullptr;
}

// Null if memory has run out.
ThreadCache* switchCacheTo(Heap& heap) noexcept try {
  if (ThreadCache* cache = cacheIfOf(&heap)) return cache;
  currentThread();  // so that the thread's end returns the cache
  returnThreadCache();
  return pyplexThread.cache = heap.borrowCache();
} catch (const std::bad_alloc&) {
  return nullptr;
}

void* popBlock(ThreadCache* cache, unsigned sizeClass) {
  if (!cache || !cache->bins[sizeClass].first) return nullptr;
  ThreadCache::Bin& bin = cache->bins[sizeClass];
  ++bin.room;
  return std::exchange(bin.first, bin.first->next);
}

[[gnu::noinline]] void* allocateSlowly(Heap& heap, std::size_t size, std::size_t alignment,
                                       bool zero) noexcept {
  const int callersErrno = errno;
  void* block = nullptr;
  if (size <= kMaxSmallSize && alignment <= kHeapPage) {
    // If the size is a multiple of the alignment, so is its class, whose blocks are then aligned.
    const unsigned sizeClass = classOf(alignUp(std::max<std::size_t>(size, 1), alignment));
    ThreadCache* cache = switchCacheTo(heap);
    block = popBlock(cache, sizeClass);
    if (!block) block = heap.allocateSmall(sizeClass, cache);
    if (block && zero) std::memset(block, 0, size);
  } else if (alignment <= Heap::kMaxAlignment) {
    block = heap.allocateLarge(size, alignment, zero);
  } else if (posix_memalign(&block, alignment, size) != 0) {
    block = nullptr;
  }
  errno = block ? callersErrno : ENOMEM;
  return block;
}

void* tryCache(const Heap& heap, std::size_t size) {
  return size <= kMaxSmallSize ? popBlock(cacheIfOf(&heap), classOf(size)) : nullptr;
}

void* allocate(std::size_t size, Unused, Unused, Heap& heap) noexcept {
  void* block = tryCache(heap, size);
  return block ? block : allocateSlowly(heap, size, 1, false);
}

void* allocateZeroed(std::size_t count, std::size_t each, Unused, Heap& heap) noexcept {
  std::size_t size = 0;
  if (__builtin_mul_overflow(count, each, &size)) size = SIZE_MAX;
  void* block = tryCache(heap, size);
  return block ? std::memset(block, 0, size) : allocateSlowly(heap, size, 1, true);
}

// As glibc's memalign, it rounds an alignment up to a power of two.
void* allocateAligned(std::size_t alignment, std::size_t size, Unused, Heap& heap) noexcept {
  if (alignment > SIZE_MAX / 2 + 1) {
    errno = EINVAL;
    return nullptr;
  }
  alignment = alignment <= 16 ? 16 : std::size_t{1} << (64 - __builtin_clzll(alignment - 1));
  void* block = alignment <= kHeapPage && size <= kMaxSmallSize
                    ? tryCache(heap, alignUp(size, alignment))
                    : nullptr;
  return block ? block : allocateSlowly(heap, size, alignment, false);
}

int allocateAlignedAt(void** result, std::size_t alignment, std::size_t size, Heap& heap) noexcept {
  if (alignment < sizeof(void*) || (alignment & (alignment - 1)) != 0) return EINVAL;
  void* block = allocateAligned(alignment, size, 0, heap);
  if (!block) return ENOMEM;
  *result = block;
  return 0;
}

void* allocatePageAligned(std::size_t size, Unused, Unused, Heap& heap) noexcept {
  return allocateAligned(systemPageSize(), size, 0, heap);
}

[[gnu::noinline]] void deallocateSlowly(Heap& heap, void* block) noexcept {
  const int callersErrno = errno;
  heap.deallocate(block, cacheIfOf(&heap));
  errno = callersErrno;
}

void deallocate(void* block) noexcept {
  const Segment* segment = Segment::find(block);
  if (!segment) return std::free(block);
  if (ThreadCache* cache = cacheIfOf(segment->heap)) {
    ThreadCache::Bin& bin = cache->bins[segment->classes[Segment::pageOf(block)]];
    if (bin.room != 0) {
      --bin.room;
      bin.first = new (block) FreeBlock{bin.first};
      return;
    }
  }
  deallocateSlowly(*segment->heap, block);
}

void* reallocate(void* block, std::size_t size, Unused, Heap& heap) noexcept {
  if (!block) return allocate(size, 0, 0, heap);
  const Segment* segment = Segment::find(block);
  if (!segment) return std::realloc(block, size);
  if (size == 0) {
    deallocate(block);
    return nullptr;
  }
  const std::size_t oldSize = Heap::usableSize(block);
  if (oldSize > kMaxSmallSize) {
    if (void* resized = segment->heap->resizeLarge(block, size)) return resized;
  } else if (size <= oldSize && classOf(size) + 2 > classOf(oldSize)) {
    return block;
  }
  void* moved = allocate(size, 0, 0, heap);
  if (!moved) return size <= oldSize ? block : nullptr;
  std::memcpy(moved, block, std::min(size, oldSize));
  deallocate(block);
  return moved;
}

void* reallocateArray(void* block, std::size_t count, std::size_t each, Heap& heap) noexcept {
  std::size_t size = 0;
  return reallocate(block, __builtin_mul_overflow(count, each, &size) ? SIZE_MAX : size, 0, heap);
}

template <typename Char>
Char* copyOfText(const Char* text, std::size_t length, Heap& heap) noexcept {
  auto* copy = static_cast<Char*>(allocate((length + 1) * sizeof(Char), 0, 0, heap));
  if (copy) *std::copy_n(text, length, copy) = 0;
  return copy;
}

// pybind11 keeps such a copy of each name and docstring, which for torch makes megabytes.
char* duplicate(const char* text, Unused, Unused, Heap& heap) noexcept {
  return copyOfText(text, std::strlen(text), heap);
}

char* duplicateUpTo(const char* text, std::size_t maxLength, Unused, Heap& heap) noexcept {
  return copyOfText(text, strnlen(text, maxLength), heap);
}

wchar_t* duplicateWide(const wchar_t* text, Unused, Unused, Heap& heap) noexcept {
  return copyOfText(text, std::wcslen(text), heap);
}

std::size_t usableSize(void* block) noexcept {
  return Segment::find(block) ? Heap::usableSize(block) : malloc_usable_size(block);
}

int trim(Unused, Unused, Unused, Heap& heap) noexcept {
  heap.trim();
  return 1;
}

// glibc would call its own realloc on the buffer, so a private one is first moved to glibc's heap.
ssize_t readDelimited(char** line, std::size_t* size, int delimiter, FILE* stream) {
  if (line && size && Segment::find(*line)) {
    char* replacement = static_cast<char*>(std::malloc(std::max<std::size_t>(*size, 1)));
    if (!replacement) return -1;
    // At the end of the file, the caller still finds the last line there.
    std::memcpy(replacement, *line, *size);
    deallocate(std::exchange(*line, replacement));
  }
  return getdelim(line, size, delimiter, stream);
}

ssize_t readLine(char** line, std::size_t* size, FILE* stream) {
  return readDelimited(line, size, '\n', stream);
}

// These functions of glibc free or reallocate their caller's blocks. They are rare, so instead of
// overriding them, we leave a library that imports one with glibc's malloc.
bool takesOverBlocks(std::string_view function) {
  return function.starts_with("argz_") || function.starts_with("envz_") ||
         function == "re_compile_pattern" || function == "re_set_registers";
}

bool mayAllocatePrivately(LoadedObject& user) {
  if (!user.givesBlocksToGlibc) {
    const SymbolTable& table = user.symbols();
    const std::size_t count = std::max<std::size_t>(table.hashedCount(), table.gnu.firstSymbol);
    const auto symbols = table.symbols.first(std::min(count, table.symbols.size()));
    user.givesBlocksToGlibc =
        std::any_of(symbols.begin(), symbols.end(), [&](const Elf64_Sym& symbol) {
          return symbol.st_shndx == SHN_UNDEF && takesOverBlocks(table.string(symbol.st_name));
        });
  }
  return !*user.givesBlocksToGlibc;
}

// These are called too often for withContext's thunks. Each gets its heap as a fourth argument.
template <typename Function>
Override withHeap(Function* function, Heap& heap, bool (*applies)(LoadedObject&) = nullptr) {
  return {.address = plain(function).address, .context = &heap, .applies = applies};
}

}  // namespace

void addAllocationOverrides(OverrideTable& table, Heap& heap) {
  table.add({"malloc"}, withHeap(allocate, heap, mayAllocatePrivately));
  table.add({"calloc"}, withHeap(allocateZeroed, heap, mayAllocatePrivately));
  table.add({"memalign", "aligned_alloc"}, withHeap(allocateAligned, heap, mayAllocatePrivately));
  table.add({"posix_memalign"}, withHeap(allocateAlignedAt, heap, mayAllocatePrivately));
  table.add({"valloc"}, withHeap(allocatePageAligned, heap, mayAllocatePrivately));
  table.add({"strdup", "__strdup"}, withHeap(duplicate, heap, mayAllocatePrivately));
  table.add({"strndup", "__strndup"}, withHeap(duplicateUpTo, heap, mayAllocatePrivately));
  table.add({"wcsdup"}, withHeap(duplicateWide, heap, mayAllocatePrivately));
  table.add({"realloc", "__libc_realloc"}, withHeap(reallocate, heap));
  table.add({"reallocarray"}, withHeap(reallocateArray, heap));
  table.add({"malloc_trim"}, withHeap(trim, heap));
  table.add({"free", "cfree", "__libc_free", "free_sized", "free_aligned_sized"},
            plain(deallocate));
  table.add({"malloc_usable_size"}, plain(usableSize));
  table.add({"getline"}, plain(readLine));
  table.add({"getdelim", "__getdelim"}, plain(readDelimited));
}

}  // namespace pyplex::loader::detail
