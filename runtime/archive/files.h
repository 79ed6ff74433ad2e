// Owners of descriptors, and the bytes that an archive is read from.
// A failed system call throws std::system_error.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace pyplex::archive {

/// How much is copied at a time: small enough to stay in the cache from the read to the write.
inline constexpr std::size_t kBlockSize = std::size_t{256} << 10;

[[noreturn]] void throwErrno(const std::string& action);

class Descriptor {
 public:
  Descriptor() noexcept = default;
  explicit Descriptor(int fd) noexcept : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  /// Opens for reading, without blocking on a pipe that has no writer.
  static Descriptor open(const std::string& path);
  static Descriptor duplicate(int fd);

  int get() const noexcept { return fd_; }
  struct stat status() const;
  /// Reads exactly `size` bytes. Throws Refusal if the file ends first.
  void read(std::uint64_t offset, char* out, std::size_t size) const;
  /// Throws Refusal if the file was written to after `before` was taken.
  void checkUnchanged(const struct stat& before) const;

 private:
  int fd_ = -1;
};

/// A file that lives only in memory. Threads may write to different parts of it at once.
class MemoryFile {
 public:
  /// `label` shows in /proc/PID/maps, after "memfd:pyplex:".
  explicit MemoryFile(std::string_view label);

  int fd() const noexcept { return descriptor_.get(); }
  std::uint64_t size() const noexcept { return size_; }

  void resize(std::uint64_t size);
  /// Writes within size().
  void write(std::uint64_t offset, std::string_view bytes);
  std::string read(std::uint64_t offset, std::size_t size) const;
  /// Forbids every later change, through any descriptor.
  void seal();

 private:
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A view of bytes in memory or in a file, which several threads may read at once. Files are never
/// mapped, because a mapping of a file that someone truncates ends the process.
class Input {
 public:
  explicit Input(std::string_view bytes) noexcept : bytes_(bytes), size_(bytes.size()) {}
  Input(const Descriptor& file, std::uint64_t size) noexcept : fd_(file.get()), size_(size) {}
  /// A temporary file of our own, which release() may eat away.
  explicit Input(MemoryFile& scratch) noexcept
      : fd_(scratch.fd()), size_(scratch.size()), isScratch_(true) {}

  std::uint64_t size() const noexcept { return size_; }
  /// Throws Refusal for a range that is not within size().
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
