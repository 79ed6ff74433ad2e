#include "loader/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "loader/errors.h"

namespace pyplex::loader::detail {
namespace {

constinit std::mutex theProcessMutex;

[[gnu::constructor]] void holdProcessMutexAcrossForks() {
  const auto unlock = [] { theProcessMutex.unlock(); };
  pthread_atfork([] { theProcessMutex.lock(); }, unlock, unlock);
}

void unmap(std::uintptr_t start, std::size_t size) {
  if (size != 0) munmap(reinterpret_cast<void*>(start), size);
}

}  // namespace

std::mutex& processMutex() { return theProcessMutex; }

std::size_t systemPageSize() { return static_cast<std::size_t>(getpagesize()); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::openForReading(const char* path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  return Descriptor(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

struct stat Descriptor::regularFileStatus() const {
  struct stat status;
  if (fstat(number_, &status) != 0) throwSystemError("cannot examine it");
  if (!S_ISREG(status.st_mode)) throwFileError("it is not a regular file");
  return status;
}

Mapping::~Mapping() { unmap(start_, size_); }

Mapping Mapping::anonymous(std::size_t size, int protection, std::size_t alignment,
                           std::size_t remainder) {
  const std::size_t padded = size + alignment - systemPageSize();
  void* address = mmap(nullptr, padded, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throwSystemError("cannot reserve memory (see vm.max_map_count)");
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t start = first + ((remainder - first) & (alignment - 1));
  unmap(first, start - first);
  unmap(start + size, first + padded - (start + size));
  return {start, size};
}

Mapping Mapping::ofFile(const Descriptor& file) {
  const auto size = static_cast<std::size_t>(file.regularFileStatus().st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) throwSystemError("cannot map it");
  return {reinterpret_cast<std::uintptr_t>(address), size};
}

void protect(std::uintptr_t start, std::size_t size, int protection) {
  if (mprotect(reinterpret_cast<void*>(start), size, protection) != 0) {
    throwSystemError("cannot protect memory (see vm.max_map_count)");
  }
}

// Relaxed is enough for the owner: a thread can only read its own name there if it wrote it.
void RecursiveLock::lock() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) {
    mutex_.lock();
    owner_.store(pthread_self(), std::memory_order_relaxed);
  }
  ++depth_;
}

bool RecursiveLock::try_lock() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) {
    if (!mutex_.try_lock()) return false;
    owner_.store(pthread_self(), std::memory_order_relaxed);
  }
  ++depth_;
  return true;
}

void RecursiveLock::unlock() {
  if (--depth_ > 0) return;
  owner_.store(pthread_t{}, std::memory_order_relaxed);
  mutex_.unlock();
}

void RecursiveLock::repairAfterFork() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) new (this) RecursiveLock;
}

}  // namespace pyplex::loader::detail
