// The ELF header and the program headers. These parsers trust nothing, and throw FileError.
#pragma once

#include <elf.h>

#include <vector>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {

using Segments = std::vector<Elf64_Phdr>;

/// Checks the first bytes of a file of `fileSize` bytes. The program headers of the result lie
/// inside that file. Throws ArchitectureError if it is not a 64-bit file for `machine`.
Elf64_Ehdr parseElfHeader(Bytes start, std::uint64_t fileSize, std::uint16_t machine);

/// Checks the table that the header points to. The loadable segments of the result are in order,
/// do not overlap and lie inside the file.
Segments parseSegments(Bytes table, std::uint64_t fileSize);

/// Both steps, for a file that is all in memory.
Segments parseSegmentsOfFile(Bytes file, std::uint16_t machine);

const Elf64_Phdr* findSegment(std::span<const Elf64_Phdr> segments, std::uint32_t type);

/// Reads an object's contents by their link-time addresses, and only inside readable segments.
/// It borrows both the segments and the contents.
class ImageView {
 public:
  /// Over an object that is mapped with the given load bias.
  static ImageView ofMemory(std::uintptr_t bias, std::span<const Elf64_Phdr> segments) {
    return {bias, segments, false};
  }
  /// Over the bytes of the file that `segments` were parsed from.
  static ImageView ofFile(Bytes file, std::span<const Elf64_Phdr> segments) {
    return {reinterpret_cast<std::uintptr_t>(file.data()), segments, true};
  }

  std::span<const Elf64_Phdr> segments() const { return segments_; }

  /// From `address` to the end of its segment, for tables whose length ELF does not record.
  template <typename T>
  std::span<const T> rest(std::uint64_t address, const char* what) const {
    const Bytes bytes = locate(address, 0, alignof(T), what);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  /// A table of `size` bytes.
  template <typename T>
  std::span<const T> table(std::uint64_t address, std::uint64_t size, const char* what) const {
    if (size == 0) return {};
    const Bytes bytes = locate(address, size, alignof(T), what);
    return {reinterpret_cast<const T*>(bytes.data()), size / sizeof(T)};
  }

  template <typename T>
  const T& at(std::uint64_t address, const char* what) const {
    return table<T>(address, sizeof(T), what).front();
  }

 private:
  ImageView(std::uintptr_t base, std::span<const Elf64_Phdr> segments, bool isFile)
      : base_(base), segments_(segments), isFile_(isFile) {}
  Bytes locate(std::uint64_t address, std::uint64_t size, std::size_t alignment,
               const char* what) const;

  std::uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
  bool isFile_;
};

/// The value of a 32-bit property in the object's GNU property note, or 0.
std::uint32_t gnuProperty(const ImageView& image, std::uint32_t type);

}  // namespace pyplex::loader::detail
