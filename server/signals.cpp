// A handler writes each signal to a pipe. Blocking the signals and waiting for them would be
// simpler, but the processes that a model starts would inherit the blocked mask.
#include "server/signals.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace pyplex::server {
namespace {

std::atomic<int> writeEnd{-1};
std::atomic<pid_t> serverProcess{0};

void forward(int signal) {
  const int saved = errno;
  if (getpid() == serverProcess) {
    const auto event = signal == SIGHUP ? Signals::Event::Reload : Signals::Event::Stop;
    [[maybe_unused]] const ssize_t written = write(writeEnd, &event, 1);
  } else {
    // A model forked. Ending that child must not end the server, whose pipe it shares.
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  errno = saved;
}

void handleWith(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaction(signal, &action, nullptr);
}

}  // namespace

Signals::Signals() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  readEnd_ = ends[0];
  writeEnd = ends[1];
  serverProcess = getpid();
  handleWith(forward);
  // Writing to the log must not end the server if its reader has gone.
  std::signal(SIGPIPE, SIG_IGN);
}

Signals::~Signals() {
  handleWith(SIG_DFL);
  close(writeEnd.exchange(-1));
  close(readEnd_);
}

Signals::Event Signals::wait(std::chrono::milliseconds timeout) const {
  pollfd readable{readEnd_, POLLIN, 0};
  poll(&readable, 1, static_cast<int>(timeout.count()));
  Event event = Event::None;
  return read(readEnd_, &event, 1) == 1 ? event : Event::None;
}

}  // namespace pyplex::server
