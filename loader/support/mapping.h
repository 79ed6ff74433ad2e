// Pages of memory, and mapping files into them.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/file_descriptor.h"

namespace pyplex::loader::detail {

using Bytes = std::span<const std::byte>;

std::size_t systemPageSize();

constexpr std::uint64_t alignDown(std::uint64_t value, std::uint64_t alignment) {
  return value & ~(alignment - 1);
}
constexpr std::uint64_t alignUp(std::uint64_t value, std::uint64_t alignment) {
  return alignDown(value + alignment - 1, alignment);
}

struct AddressRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - start; }
  bool contains(std::uint64_t address, std::uint64_t length = 1) const {
    return address >= start && address <= end && length <= end - address;
  }
  /// For a pointer to data or to a function.
  template <typename T>
  bool contains(T* pointer) const {
    return contains(reinterpret_cast<std::uintptr_t>(pointer));
  }
};

/// Replaces whole pages with zeros that cannot be run, and that take no memory.
void wipe(AddressRange pages) noexcept;

/// The share of these bytes' pages that are in memory, from 0 to 1. It looks at up to 256 pages, in
/// the middle.
double residentShare(const void* start, std::size_t size) noexcept;

/// Throws FileError unless this is a regular file.
struct stat regularFileStatus(const base::FileDescriptor& file);

/// Owns a range of mapped pages.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  /// Zeroed pages whose address is `remainder` modulo `alignment`. Throws FileError.
  static Mapping anonymous(std::size_t size, int protection, std::size_t alignment,
                           std::size_t remainder = 0);
  /// A whole file, read-only. Throws FileError.
  static Mapping ofFile(const base::FileDescriptor& file);

  std::uintptr_t start() const { return start_; }
  Bytes bytes() const { return {reinterpret_cast<const std::byte*>(start_), size_}; }

 private:
  Mapping(std::uintptr_t start, std::size_t size) : start_(start), size_(size) {}

  std::uintptr_t start_ = 0;
  std::size_t size_ = 0;
};

/// mprotect that throws FileError.
void protect(std::uintptr_t start, std::size_t size, int protection);

/// Replaces pages that the caller owns with those of a file, or with zeroes if `file` is negative.
/// Throws FileError.
void mapFixed(std::uintptr_t start, std::size_t size, int protection, int file,
              std::uint64_t offset);

}  // namespace pyplex::loader::detail
