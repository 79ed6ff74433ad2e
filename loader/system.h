// Owners of the operating system's resources, and locks that can be repaired after a fork.
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>

namespace pyplex::loader::detail {

using Bytes = std::span<const std::byte>;

std::size_t systemPageSize();

constexpr std::uint64_t alignDown(std::uint64_t value, std::uint64_t alignment) {
  return value & ~(alignment - 1);
}
constexpr std::uint64_t alignUp(std::uint64_t value, std::uint64_t alignment) {
  return alignDown(value + alignment - 1, alignment);
}

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor();

  /// Invalid on failure, with the cause in errno.
  static Descriptor openForReading(const char* path);

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

  /// Throws FileError unless this is a regular file.
  struct stat regularFileStatus() const;

 private:
  int number_;
};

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
  static Mapping ofFile(const Descriptor& file);

  std::uintptr_t start() const { return start_; }
  Bytes bytes() const { return {reinterpret_cast<const std::byte*>(start_), size_}; }

 private:
  Mapping(std::uintptr_t start, std::size_t size) : start_(start), size_(size) {}

  std::uintptr_t start_ = 0;
  std::size_t size_ = 0;
};

/// mprotect that throws FileError.
void protect(std::uintptr_t start, std::size_t size, int protection);

/// Unlike std::recursive_mutex, it knows its owner by a name that survives a fork.
class RecursiveLock {
 public:
  void lock();
  bool try_lock();
  void unlock();

  /// Frees the lock if its owner did not make it into the child.
  void repairAfterFork();

 private:
  std::mutex mutex_;
  std::atomic<pthread_t> owner_{};
  int depth_ = 0;
};

/// Guards the loader's few process-wide tables. Hold it briefly, and call no loaded code and take
/// no other lock meanwhile. It is held across every fork, so a child finds the tables whole.
std::mutex& processMutex();

/// A process-wide object that is never destroyed, since loaded code may run during and after exit.
template <typename T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

}  // namespace pyplex::loader::detail
