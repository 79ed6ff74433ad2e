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

#include "loader/libc/overrides.h"
#include "loader/libc/signals.h"

namespace pyplex::loader::detail {
namespace {

int quietFlag(const SignalTable& signals) { return signals.ignores(SIGPIPE) ? MSG_NOSIGNAL : 0; }

ssize_t sendTo(SignalTable& signals, int socket, const void* data, std::size_t size, int flags,
               const sockaddr* address, socklen_t addressSize) {
  return sendto(socket, data, size, flags | quietFlag(signals), address, addressSize);
}

ssize_t sendData(SignalTable& signals, int socket, const void* data, std::size_t size, int flags) {
  return send(socket, data, size, flags | quietFlag(signals));
}

ssize_t sendMessage(SignalTable& signals, int socket, const msghdr* message, int flags) {
  return sendmsg(socket, message, flags | quietFlag(signals));
}

// write and its family have no MSG_NOSIGNAL. The signal goes to the writing thread, so that thread
// blocks it and then consumes it. A partial write raises it too, though it returns a count.
template <auto kWrite, typename... Parameters>
ssize_t writeQuietly(SignalTable& signals, Parameters... arguments) {
  if (!signals.ignores(SIGPIPE) && !signals.ignores(SIGXFSZ)) {
    return kWrite(arguments...);
  }
  sigset_t quiet;
  sigset_t before;
  sigemptyset(&quiet);
  for (const int number : {SIGPIPE, SIGXFSZ}) {
    if (signals.ignores(number)) sigaddset(&quiet, number);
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

// The first argument is kWrite again, from which its parameters are deduced.
template <auto kWrite, typename Result, typename... Parameters>
Override quietly(Result (*)(Parameters...), SignalTable& signals) {
  return withContext<writeQuietly<kWrite, Parameters...>>(signals);
}

}  // namespace

void addBrokenPipeOverrides(OverrideTable& table, SignalTable& signals) {
  table.add({"send"}, withContext<sendData>(signals));
  table.add({"sendto"}, withContext<sendTo>(signals));
  table.add({"sendmsg"}, withContext<sendMessage>(signals));
  table.add({"write"}, quietly<write>(write, signals));
  table.add({"writev"}, quietly<writev>(writev, signals));
  table.add({"pwrite", "pwrite64"}, quietly<pwrite>(pwrite, signals));
  table.add({"pwritev", "pwritev64"}, quietly<pwritev>(pwritev, signals));
  table.add({"pwritev2", "pwritev64v2"}, quietly<pwritev2>(pwritev2, signals));
  table.add({"truncate", "truncate64"}, quietly<truncate>(truncate, signals));
  table.add({"ftruncate", "ftruncate64"}, quietly<ftruncate>(ftruncate, signals));
  table.add({"fallocate", "fallocate64"}, quietly<fallocate>(fallocate, signals));
  table.add({"posix_fallocate", "posix_fallocate64"},
            quietly<posix_fallocate>(posix_fallocate, signals));
  table.add({"splice"}, quietly<splice>(splice, signals));
  table.add({"copy_file_range"}, quietly<copy_file_range>(copy_file_range, signals));
  table.add({"sendfile", "sendfile64"}, quietly<sendfile>(sendfile, signals));
}

}  // namespace pyplex::loader::detail
