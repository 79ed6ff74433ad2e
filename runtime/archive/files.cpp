#include "runtime/archive/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "runtime/archive/format_error.h"

namespace pyplex::archive {
namespace {

constexpr const char* kChanged = "changed while it was being read";

int createMemfd(std::string_view label) {
  // Linux 6.3 added this flag, and can be set to demand it. Older kernels reject it.
  constexpr unsigned kNoExecSeal = 0x8;
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  constexpr std::size_t kMaxLabelLength = 200;
  const std::string name = "pyplex:" + std::string(label.substr(0, kMaxLabelLength));
  int fd = ::memfd_create(name.c_str(), kFlags | kNoExecSeal);
  if (fd < 0 && errno == EINVAL) fd = ::memfd_create(name.c_str(), kFlags);
  if (fd < 0) throwErrno("creating a memory file failed");
  return fd;
}

}  // namespace

void throwErrno(const std::string& action) {
  throw std::system_error(errno, std::generic_category(), action);
}

FileDescriptor openFile(const std::string& path) {
  FileDescriptor file = FileDescriptor::openForReading(path.c_str());
  if (!file) throwErrno("opening " + inQuotes(path) + " failed");
  return file;
}

FileDescriptor duplicate(int fd) {
  FileDescriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) throwErrno("duplicating a descriptor failed");
  return copy;
}

struct stat statusOf(const FileDescriptor& file) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) throwErrno("examining it failed");
  return status;
}

void readExactly(int fd, std::uint64_t offset, char* out, std::size_t size) {
  while (size > 0) {
    const ssize_t count = ::pread(fd, out, size, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throwErrno("reading it failed");
    if (count == 0) throw FormatError(kChanged);
    out += count;
    offset += count;
    size -= count;
  }
}

void checkUnchanged(const FileDescriptor& file, const struct stat& before) {
  const struct stat now = statusOf(file);
  if (now.st_size != before.st_size || now.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    throw FormatError(kChanged);
  }
}

MemoryFile::MemoryFile(std::string_view label) : descriptor_(createMemfd(label)) {}

MemoryFile MemoryFile::forWeights(std::string_view label, std::uint64_t size) {
  MemoryFile file(label);
  file.resize(size);
  file.hugePages_ = std::make_unique<HugePageSupply>(file.fd(), size);
  return file;
}

void MemoryFile::resize(std::uint64_t size) {
  // The kernel would answer with SIGXFSZ, which ends the process.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw std::system_error(EFBIG, std::generic_category(),
                            "its copy in memory would pass the limit on file size (ulimit -f)");
  }
  if (::ftruncate(fd(), static_cast<off_t>(size)) != 0) throwErrno("sizing a memory file failed");
  size_ = size;
}

void MemoryFile::write(std::uint64_t offset, std::string_view bytes) {
  if (hugePages_) hugePages_->prepare(offset, bytes.size());
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throwErrno("copying it into memory failed");
    bytes.remove_prefix(count);
    offset += count;
  }
}

std::string MemoryFile::read(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  readExactly(fd(), offset, bytes.data(), size);
  return bytes;
}

void MemoryFile::seal() {
  if (::fcntl(fd(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    throwErrno("sealing a memory file failed");
  }
}

void Input::read(std::uint64_t offset, char* out, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) throw FormatError("is truncated");
  if (fd_ >= 0) {
    readExactly(fd_, offset, out, size);
  } else {
    bytes_.copy(out, size, offset);
  }
}

std::string Input::head(std::size_t size) const {
  std::string bytes(std::min<std::uint64_t>(size, size_), '\0');
  read(0, bytes.data(), bytes.size());
  return bytes;
}

void Input::release(std::uint64_t begin, std::uint64_t end) const noexcept {
  if (!isScratch_ || begin >= end) return;
  // A failure only delays the freeing until the file is closed.
  ::fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(begin),
              static_cast<off_t>(end - begin));
}

}  // namespace pyplex::archive
