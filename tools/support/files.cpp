#include "tools/support/files.h"

#include <fcntl.h>
#include <poll.h>
#include <pyplex/errors.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/file_descriptor.h"

namespace pyplex::tools {
namespace {

int resultDescriptor = STDOUT_FILENO;

/// The path up to and including its last slash. Empty if it has none.
std::string folderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Follows links even to a file that does not exist yet, which realpath does not.
std::string followLinks(std::string path) {
  constexpr int kMaxLinks = 40;
  char link[PATH_MAX];
  for (int i = 0; i < kMaxLinks; ++i) {
    const ssize_t size = readlink(path.c_str(), link, sizeof link);
    if (size <= 0) break;
    path = link[0] == '/' ? "" : folderOf(path);
    path.append(link, static_cast<std::size_t>(size));
  }
  return path;
}

bool isSameFile(const struct stat& file, int fd) {
  struct stat other {};
  return fstat(fd, &other) == 0 && file.st_dev == other.st_dev && file.st_ino == other.st_ino;
}

}  // namespace

void throwSystemError(const std::string& action) {
  const int code = errno;
  throw Error(action + ": " + std::generic_category().message(code));
}

std::string readFile(const std::string& path) {
  const base::FileDescriptor file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                              : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throwSystemError("cannot read " + path);

  constexpr std::size_t kSpare = 4096;
  std::string contents(static_cast<std::size_t>(status.st_size) + kSpare, '\0');
  std::size_t size = 0;
  while (const ssize_t count = read(file.get(), contents.data() + size, contents.size() - size)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throwSystemError("cannot read " + path);
    size += static_cast<std::size_t>(count);
    if (size == contents.size()) contents.resize(2 * size);
  }
  contents.resize(size);
  return contents;
}

int writeAll(int fd, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

void reserveStandardOutput() {
  if (resultDescriptor != STDOUT_FILENO) return;
  resultDescriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (resultDescriptor < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
    throwSystemError("cannot use standard output");
  }
}

void printResult(std::string_view text) {
  errno = writeAll(resultDescriptor, text);
  if (errno != 0) throwSystemError("cannot write to standard output");
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) throw Error("the name of an output file is empty");
  struct stat status {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail();
  isStandardOutput_ = path_ == "-" || (exists && isSameFile(status, resultDescriptor));
  if (isStandardOutput_) return;
  if (exists) {
    errno = EISDIR;
    if (S_ISDIR(status.st_mode) || access(path_.c_str(), W_OK) != 0) fail();
    if (!S_ISREG(status.st_mode)) return;
  }
  const std::string file = followLinks(path_);
  const std::string folder = folderOf(file);
  char absolute[PATH_MAX];
  if (!realpath((folder + ".").c_str(), absolute) || access(absolute, W_OK) != 0) fail();
  target_ = std::string(absolute) + "/" + file.substr(folder.size());
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::fail() const { throwSystemError("cannot write " + path_); }

void OutputFile::stage(std::string_view contents) {
  if (target_.empty()) {
    pendingContents_ = contents;
    return;
  }
  // mkstemp would ignore the umask.
  base::FileDescriptor file;
  for (int attempt = 0; !file; ++attempt) {
    std::string name =
        folderOf(target_) + ".pyplex-" + std::to_string(getpid()) + "-" + std::to_string(attempt);
    file = base::FileDescriptor(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      fail();
    }
  }
  struct stat old {};
  if (stat(target_.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & ACCESSPERMS);
  errno = writeAll(file.get(), contents);
  if (errno != 0 || fsync(file.get()) != 0) fail();
}

void OutputFile::commit() {
  if (isStandardOutput_) {
    printResult(pendingContents_);
  } else if (target_.empty()) {
    const base::FileDescriptor file(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file) fail();
    errno = writeAll(file.get(), pendingContents_);
    if (errno != 0) fail();
  } else {
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
    temporary_.clear();
  }
}

}  // namespace pyplex::tools
