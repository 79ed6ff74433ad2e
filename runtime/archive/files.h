// The files and bytes that an archive is read from.
// A failed system call throws std::system_error.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"
#include "runtime/archive/huge_page_supply.h"

namespace pyplex::archive {

using base::FileDescriptor;

/// How much is copied at a time: small enough to stay in the cache from the read to the write.
inline constexpr std::size_t kBlockSize = std::size_t{256} << 10;

/// A large model is copied and checked in jobs of about this many bytes, on a few cores.
inline constexpr std::uint64_t kJobSize = std::uint64_t{4} << 20;
inline constexpr std::size_t kMaxWorkers = 8;
/// How many threads are worth starting for this many bytes.
inline std::size_t workersFor(std::uint64_t bytes) {
  return std::min<std::uint64_t>(kMaxWorkers, 1 + bytes / kJobSize);
}

[[noreturn]] void throwErrno(const std::string& action);

FileDescriptor openFile(const std::string& path);
FileDescriptor duplicate(int fd);
struct stat statusOf(const FileDescriptor& file);
/// Throws FormatError if the file ends first.
void readExactly(int fd, std::uint64_t offset, char* out, std::size_t size);
/// Throws FormatError if the file was written to after `before` was taken.
void checkUnchanged(const FileDescriptor& file, const struct stat& before);

/// A file that lives only in memory. Threads may write to different parts of it at once.
class MemoryFile {
 public:
  /// `label` shows in /proc/PID/maps, after "memfd:pyplex:".
  explicit MemoryFile(std::string_view label);
  /// A file for a model's weights, which keeps this size.
  static MemoryFile forWeights(std::string_view label, std::uint64_t size);

  int fd() const noexcept { return descriptor_.get(); }
  std::uint64_t size() const noexcept { return size_; }

  void resize(std::uint64_t size);
  /// Writes within size().
  void write(std::uint64_t offset, std::string_view bytes);
  std::string read(std::uint64_t offset, std::size_t size) const;
  /// Forbids every later change, through any descriptor.
  void seal();

 private:
  FileDescriptor descriptor_;
  std::uint64_t size_ = 0;
  std::unique_ptr<HugePageSupply> hugePages_;
};

/// A view of bytes in memory or in a file, which several threads may read at once. Files are never
/// mapped, because a mapping of a file that someone truncates ends the process.
class Input {
 public:
  explicit Input(std::string_view bytes) noexcept : bytes_(bytes), size_(bytes.size()) {}
  Input(const FileDescriptor& file, std::uint64_t size) noexcept : fd_(file.get()), size_(size) {}
  /// A temporary file of our own, whose parts release() may free.
  explicit Input(MemoryFile& scratch) noexcept
      : fd_(scratch.fd()), size_(scratch.size()), isScratch_(true) {}

  std::uint64_t size() const noexcept { return size_; }
  /// Throws FormatError for a range that is not within size().
  void read(std::uint64_t offset, char* out, std::size_t size) const;
  /// The first `size` bytes, or all if there are fewer.
  std::string head(std::size_t size) const;
  /// Promises that a range will not be read again, so that a scratch file can free it.
  void release(std::uint64_t begin, std::uint64_t end) const noexcept;

 private:
  std::string_view bytes_;
  int fd_ = -1;
  std::uint64_t size_;
  bool isScratch_ = false;
};

}  // namespace pyplex::archive
