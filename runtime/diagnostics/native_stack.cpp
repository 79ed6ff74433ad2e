#include "runtime/diagnostics/native_stack.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <utility>

#include "runtime/diagnostics/helper_protocol.h"
#include "runtime/python/python_install.h"

namespace pyplex::detail {
namespace {

constexpr int kCannotRun = 127;

void closeOnce(int& fd) noexcept {
  if (fd >= 0) close(std::exchange(fd, -1));
}

/// vfork, because fork runs handlers that take malloc's locks, and copies a large process slowly.
[[gnu::noinline]] pid_t spawn(const char* const* arguments, const char* const* environment,
                              std::initializer_list<int> inherited) noexcept {
  // NOLINTNEXTLINE(bugprone-unsafe-functions): the file actions of posix_spawn allocate
  const pid_t child = vfork();
  if (child != 0) return child;
  for (const int fd : inherited) fcntl(fd, F_SETFD, 0);
  execve(arguments[0], const_cast<char* const*>(arguments), const_cast<char* const*>(environment));
  _exit(kCannotRun);
}

}  // namespace

NativeStackPrinter::NativeStackPrinter() : helper_(supportFile(kCrashHelperName)) {
  // The helper gets only the variables that it needs to start, under an emulator too. Others could
  // make it preload a library, or contact a debuginfod server.
  std::size_t count = 0, used = 0;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("LD_LIBRARY_PATH=") && !variable.starts_with("QEMU_")) continue;
    if (count + 1 == environment_.size() || variable.size() >= variables_.size() - used) continue;
    environment_[count++] = &variables_[used];
    used += variable.copy(&variables_[used], variable.size()) + 1;
  }
}

bool NativeStackPrinter::startHelper(int fd, const void* context) noexcept {
  maps_ = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (maps_ < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets_) != 0) {
    return false;
  }
  using Number = FixedText<24>;
  const Number socket(sockets_[1]), maps(maps_), output(fd);
  const Number address(Hex{reinterpret_cast<std::uintptr_t>(context)});
  const char* arguments[kHelperArgumentCount + 1] = {helper_.data()};
  arguments[kHelperSocket] = socket.data();
  arguments[kHelperMaps] = maps.data();
  arguments[kHelperOutput] = output.data();
  arguments[kHelperContext] = address.data();
  child_ = spawn(arguments, environment_.data(), {sockets_[1], maps_, fd});
  return child_ > 0;
}

void NativeStackPrinter::serveMemory() const noexcept {
  const void* block = nullptr;
  while (TEMP_FAILURE_RETRY(recv(sockets_[0], &block, sizeof block, 0)) == sizeof block) {
    // The kernel reads the block, so a bad address is an error and not a fault.
    if (send(sockets_[0], block, kMemoryBlockSize, MSG_NOSIGNAL) < 0) {
      send(sockets_[0], "", 1, MSG_NOSIGNAL);
    }
  }
}

void NativeStackPrinter::print(int fd, const void* context) noexcept {
  reportLine(fd, "Native stack, most recent call first:");
  if (!startHelper(fd, context)) {
    reportLine(fd, "  (it needs /proc, three descriptors and a process: errno ", errno, ")");
    return;
  }
  closeOnce(sockets_[1]);
  serveMemory();
  // The host may reap children itself, and then there is no status to be had.
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child_, &status, 0));
  child_ = -1;
  if (status != 0) {
    const bool ran = !WIFEXITED(status) || WEXITSTATUS(status) != kCannotRun;
    reportLine(fd, "  (", helper_.data(), ran ? " failed)" : " cannot be run)");
  }
}

void NativeStackPrinter::cleanUp() noexcept {
  if (child_ > 0) kill(std::exchange(child_, -1), SIGKILL);
  for (int* fd : {&sockets_[0], &sockets_[1], &maps_}) closeOnce(*fd);
}

}  // namespace pyplex::detail
