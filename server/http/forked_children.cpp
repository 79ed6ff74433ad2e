// The child finds the sockets by their port. A list of descriptors would need a lock around each
// accept and close, and would miss those that a library opens.
#include "server/http/forked_children.h"

#include <dirent.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <cstring>

namespace pyplex::server {
namespace {

std::array<std::atomic<bool>, UINT16_MAX + 1> isServerPort{};

bool isServerSocket(int fd) {
  // The port lies in the same place in an IPv4 address.
  sockaddr_in6 address{};
  socklen_t addressSize = sizeof address;
  int type = 0;
  socklen_t typeSize = sizeof type;
  return getsockname(fd, reinterpret_cast<sockaddr*>(&address), &addressSize) == 0 &&
         (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
         isServerPort[ntohs(address.sin6_port)] &&
         getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &typeSize) == 0 && type == SOCK_STREAM;
}

/// It may allocate, because glibc repairs its malloc before it runs a child's handlers.
void closeServerSockets() {
  DIR* descriptors = opendir("/proc/self/fd");
  if (descriptors == nullptr) return;
  while (const dirent* entry = readdir(descriptors)) {
    int fd = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), fd);
    if (isServerSocket(fd)) close(fd);
  }
  closedir(descriptors);
}

}  // namespace

void closePortInForkedChildren(std::uint16_t port) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, closeServerSockets);
  isServerPort[port] = true;
}

}  // namespace pyplex::server
