// Writing to a closed pipe or socket raises SIGPIPE, which by default ends the process. Code that
// has asked to ignore that signal, as Python does, expects EPIPE instead. Its request is only
// recorded, so each of its writes must keep the signal from the host. Writes that glibc makes on
// its behalf, such as those of stdio, are not covered. The same goes for SIGXFSZ and EFBIG, at the
// limit on the size of a file.

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "loader/libc/overrides.h"
#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

int quietFlag(const NamespaceState& space) {
  return space.signals.ignores(SIGPIPE) ? MSG_NOSIGNAL : 0;
}

ssize_t sendTo(NamespaceState& space, int socket, const void* data, std::size_t size, int flags,
               const sockaddr* address, socklen_t addressSize) {
  return sendto(socket, data, size, flags | quietFlag(space), address, addressSize);
}

ssize_t sendData(NamespaceState& space, int socket, const void* data, std::size_t size, int flags) {
  return send(socket, data, size, flags | quietFlag(space));
}

ssize_t sendMessage(NamespaceState& space, int socket, const msghdr* message, int flags) {
  return sendmsg(socket, message, flags | quietFlag(space));
}

// These have no such flag. The signal goes to the thread that wrote, so that thread blocks it and
// takes it back. A write that fails part of the way raises it too, and still returns a count.
template <auto kWrite, typename... Parameters>
ssize_t writeQuietly(NamespaceState& space, Parameters... arguments) {
  if (!space.signals.ignores(SIGPIPE) && !space.signals.ignores(SIGXFSZ)) {
    return kWrite(arguments...);
  }
  sigset_t quiet;
  sigset_t before;
  sigemptyset(&quiet);
  for (const int number : {SIGPIPE, SIGXFSZ}) {
    if (space.signals.ignores(number)) sigaddset(&quiet, number);
  }
  pthread_sigmask(SIG_BLOCK, &quiet, &before);
  const ssize_t result = kWrite(arguments...);
  const int error = errno;
  for (const int number : {SIGPIPE, SIGXFSZ}) {
    if (sigismember(&before, number) == 1) sigdelset(&quiet, number);
  }
  const timespec noWait{};
  sigtimedwait(&quiet, nullptr, &noWait);
  pthread_sigmask(SIG_UNBLOCK, &quiet, nullptr);
  errno = error;
  return result;
}

}  // namespace

OverrideTable brokenPipeOverrides() {
  return {
      withCaller<sendData>("send"),
      withCaller<sendTo>("sendto"),
      withCaller<sendMessage>("sendmsg"),
      withCaller<writeQuietly<write, int, const void*, std::size_t>>("write"),
      withCaller<writeQuietly<writev, int, const iovec*, int>>("writev"),
      withCaller<writeQuietly<pwrite, int, const void*, std::size_t, off_t>>("pwrite"),
      withCaller<writeQuietly<pwrite, int, const void*, std::size_t, off_t>>("pwrite64"),
      withCaller<writeQuietly<ftruncate, int, off_t>>("ftruncate"),
      withCaller<writeQuietly<ftruncate, int, off_t>>("ftruncate64"),
      withCaller<writeQuietly<truncate, const char*, off_t>>("truncate"),
      withCaller<writeQuietly<truncate, const char*, off_t>>("truncate64"),
      withCaller<writeQuietly<posix_fallocate, int, off_t, off_t>>("posix_fallocate"),
      withCaller<writeQuietly<posix_fallocate, int, off_t, off_t>>("posix_fallocate64"),
      withCaller<writeQuietly<fallocate, int, int, off_t, off_t>>("fallocate"),
      withCaller<writeQuietly<fallocate, int, int, off_t, off_t>>("fallocate64"),
      withCaller<writeQuietly<pwritev, int, const iovec*, int, off_t>>("pwritev"),
      withCaller<writeQuietly<pwritev, int, const iovec*, int, off_t>>("pwritev64"),
      withCaller<writeQuietly<pwritev2, int, const iovec*, int, off_t, int>>("pwritev2"),
      withCaller<writeQuietly<pwritev2, int, const iovec*, int, off_t, int>>("pwritev64v2"),
      withCaller<writeQuietly<splice, int, loff_t*, int, loff_t*, std::size_t, unsigned>>("splice"),
      withCaller<writeQuietly<copy_file_range, int, loff_t*, int, loff_t*, std::size_t, unsigned>>(
          "copy_file_range"),
      withCaller<writeQuietly<sendfile, int, int, off_t*, std::size_t>>("sendfile"),
      withCaller<writeQuietly<sendfile, int, int, off_t*, std::size_t>>("sendfile64"),
  };
}

}  // namespace pyplex::loader::detail
