#include "server/grpc/acceptor.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <utility>

#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// Between attempts to accept that fail, and between counts of the open connections.
constexpr std::chrono::milliseconds kPause{50};

ino_t inodeOfSocket(int fd) {
  struct stat status = {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

Acceptor::Acceptor(ListeningSocket socket, std::size_t maxConnections, Adopt adopt)
    : socket_(std::move(socket)), maxConnections_(maxConnections), adopt_(std::move(adopt)) {
  thread_ = std::thread([this] {
    while (!isStopping_) loggingExceptions([this] { acceptOne(); })();
  });
}

Acceptor::~Acceptor() {
  isStopping_ = true;
  // This ends the wait in accept4.
  shutdown(socket_.descriptor.get(), SHUT_RDWR);
  thread_.join();
}

void Acceptor::acceptOne() {
  base::FileDescriptor connection(
      accept4(socket_.descriptor.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection) {
    if (!isStopping_ && errno != ECONNABORTED) std::this_thread::sleep_for(kPause);
    return;
  }
  if (!hasRoom()) return;
  connections_[connection.get()] = inodeOfSocket(connection.get());
  adopt_(std::move(connection));
}

bool Acceptor::hasRoom() {
  if (connections_.size() < maxConnections_) return true;
  if (const Clock::time_point now = Clock::now(); now >= nextCount_) {
    std::erase_if(connections_,
                  [](const auto& each) { return inodeOfSocket(each.first) != each.second; });
    if (connections_.size() < maxConnections_) return true;
    nextCount_ = now + kPause;
    if (!std::exchange(hasWarned_, true)) {
      log(LogLevel::Warning, "grpc_connections_refused",
          {{"limit", static_cast<std::int64_t>(maxConnections_)}});
    }
  }
  return false;
}

}  // namespace pyplex::server
