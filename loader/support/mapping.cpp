#include "loader/support/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include <tuple>

#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

void unmapPages(std::uintptr_t start, std::size_t size) {
  if (size != 0) munmap(reinterpret_cast<void*>(start), size);
}

}  // namespace

std::size_t systemPageSize() { return static_cast<std::size_t>(getpagesize()); }

void wipe(AddressRange pages) noexcept {
  std::ignore = mmap(reinterpret_cast<void*>(pages.start), pages.size(), PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

double residentShare(const void* start, std::size_t size) noexcept {
  std::array<unsigned char, 256> states{};
  const std::size_t page = systemPageSize();
  const std::size_t count = std::clamp<std::size_t>(size / page, 1, states.size());
  const std::uintptr_t middle = reinterpret_cast<std::uintptr_t>(start) + size / 2;
  auto* first = reinterpret_cast<void*>(alignDown(middle - count * page / 2, page));
  if (mincore(first, count * page, states.data()) != 0) return 0;
  const auto isResident = [](unsigned char state) { return (state & 1U) != 0; };
  return static_cast<double>(std::ranges::count_if(states, isResident)) /
         static_cast<double>(count);
}

struct stat regularFileStatus(const base::FileDescriptor& file) {
  struct stat status;
  if (fstat(file.get(), &status) != 0) throwSystemError("cannot examine it");
  if (!S_ISREG(status.st_mode)) throwFileError("it is not a regular file");
  return status;
}

Mapping::~Mapping() { unmapPages(start_, size_); }

Mapping Mapping::anonymous(std::size_t size, int protection, std::size_t alignment,
                           std::size_t remainder) {
  const std::size_t padded = size + alignment - systemPageSize();
  void* address = mmap(nullptr, padded, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throwSystemError("cannot reserve memory (see vm.max_map_count)");
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t start = first + ((remainder - first) & (alignment - 1));
  unmapPages(first, start - first);
  unmapPages(start + size, first + padded - (start + size));
  return {start, size};
}

Mapping Mapping::ofFile(const base::FileDescriptor& file) {
  const auto size = static_cast<std::size_t>(regularFileStatus(file).st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) throwSystemError("cannot map it");
  return {reinterpret_cast<std::uintptr_t>(address), size};
}

void protect(std::uintptr_t start, std::size_t size, int protection) {
  if (mprotect(reinterpret_cast<void*>(start), size, protection) == 0) return;
  throwSystemError(errno == ENOMEM
                       ? "cannot protect memory (see vm.max_map_count)"
                       : "cannot change its code (see MemoryDenyWriteExecute, and SELinux)");
}

void mapFixed(std::uintptr_t start, std::size_t size, int protection, int file,
              std::uint64_t offset) {
  const int flags = MAP_PRIVATE | MAP_FIXED | (file < 0 ? MAP_ANONYMOUS : 0);
  if (mmap(reinterpret_cast<void*>(start), size, protection, flags, file,
           static_cast<off_t>(offset)) == MAP_FAILED) {
    throwSystemError("cannot map it (see vm.max_map_count, and noexec mounts)");
  }
}

}  // namespace pyplex::loader::detail
