#include "server/telemetry/line_writer.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <thread>
#include <utility>

namespace pyplex::server {
namespace {

constexpr std::size_t kMaxQueuedBytes = std::size_t{1} << 20;

}  // namespace

LineWriter::LineWriter(int fd) : fd_(fd) {
  if (struct stat status{}; fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) thread_.emplace();
}

bool LineWriter::write(std::string line) {
  if (!thread_) return writeNow(line);
  if (queuedBytes_ >= kMaxQueuedBytes) {
    ++dropped_;
    return false;
  }
  const std::size_t bytes = line.size();
  queuedBytes_ += bytes;
  try {
    return thread_->post([this, line = std::move(line)] {
      writeNow(line);
      queuedBytes_ -= line.size();
    });
  } catch (const std::bad_alloc&) {
    queuedBytes_ -= bytes;
    ++dropped_;
    return false;
  }
}

bool LineWriter::writeNow(const std::string& line) noexcept {
  for (std::string_view rest = line; !rest.empty();) {
    if (const ssize_t count = ::write(fd_, rest.data(), rest.size()); count > 0) {
      rest.remove_prefix(static_cast<std::size_t>(count));
    } else if (count < 0 && errno == EAGAIN) {
      // Another process that shares the descriptor has set O_NONBLOCK.
      pollfd writable{fd_, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (count == 0 || errno != EINTR) {
      ++dropped_;
      return false;
    }
  }
  return true;
}

void LineWriter::flush(base::Clock::time_point deadline) const noexcept {
  while (queuedBytes_ > 0 && base::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace pyplex::server
