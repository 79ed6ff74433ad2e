#include "loader/link/common_pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <vector>

#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

using File = std::shared_ptr<const base::FileDescriptor>;

constexpr std::size_t kChunk = 1 << 20;
constexpr std::size_t kLeastChunks = 16;

char* bytesAt(std::uintptr_t address) { return reinterpret_cast<char*>(address); }

/// The whole pages of the variables that have no value in the file.
AddressRange zeroInitialisedPart(const Image& image) {
  for (const Elf64_Phdr& segment : image.segments) {
    if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_W)) continue;
    if (segment.p_memsz - segment.p_filesz < kLeastChunks * kChunk) continue;
    const std::uintptr_t start = image.bias + segment.p_vaddr;
    return {alignUp(start + segment.p_filesz, systemPageSize()),
            alignDown(start + segment.p_memsz, systemPageSize())};
  }
  return {};
}

/// The offsets of the chunks that are full of data. One of zeros may be an allocator's, which would
/// count on reading zeros again after an madvise.
std::vector<std::size_t> filledChunks(AddressRange part) {
  std::vector<std::size_t> offsets;
  for (std::size_t offset = 0; offset + kChunk <= part.size(); offset += kChunk) {
    const char* chunk = bytesAt(part.start + offset);
    if (residentShare(chunk, kChunk) == 1 && std::memcmp(chunk, chunk + 1, kChunk - 1) != 0) {
      offsets.push_back(offset);
    }
  }
  return offsets;
}

File copyToFile(AddressRange part, const std::vector<std::size_t>& offsets) {
  // Writing past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < part.size()) {
    return nullptr;
  }
  auto file = std::make_shared<base::FileDescriptor>(memfd_create("pyplex-common", MFD_CLOEXEC));
  if (ftruncate(file->get(), static_cast<off_t>(part.size())) != 0) return nullptr;
  for (const std::size_t offset : offsets) {
    const char* chunk = bytesAt(part.start + offset);
    if (pwrite(file->get(), chunk, kChunk, static_cast<off_t>(offset)) != kChunk) return nullptr;
  }
  return file;
}

/// The library's file. If it has none, `candidate` becomes that.
File fileFor(const std::string& path, const File& candidate) {
  auto& files = immortal<std::map<std::string, std::weak_ptr<const base::FileDescriptor>>>();
  const std::lock_guard lock(processMutex());
  if (File known = files[path].lock()) return known;
  files[path] = candidate;
  return candidate;
}

}  // namespace

File shareCommonPages(const Image& image, const std::string& path) noexcept try {
  const AddressRange part = zeroInitialisedPart(image);
  const std::vector<std::size_t> offsets = filledChunks(part);
  if (offsets.size() < kLeastChunks) return nullptr;
  File file = fileFor(path, nullptr);
  if (!file) file = fileFor(path, copyToFile(part, offsets));
  // The library may have been replaced by a larger one since.
  if (!file || regularFileStatus(*file).st_size != static_cast<off_t>(part.size())) return nullptr;
  for (const std::size_t offset : offsets) {
    void* common = mmap(nullptr, kChunk, PROT_READ | PROT_WRITE, MAP_PRIVATE, file->get(),
                        static_cast<off_t>(offset));
    if (common == MAP_FAILED) break;
    char* own = bytesAt(part.start + offset);
    if (std::memcmp(common, own, kChunk) != 0 ||
        mremap(common, kChunk, kChunk, MREMAP_MAYMOVE | MREMAP_FIXED, own) == MAP_FAILED) {
      munmap(common, kChunk);
    }
  }
  return file;
} catch (const std::exception&) {
  return nullptr;
}

}  // namespace pyplex::loader::detail
