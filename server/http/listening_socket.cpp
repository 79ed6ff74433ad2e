#include "server/http/listening_socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pyplex/errors.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <system_error>

#include "server/http/forked_children.h"

namespace pyplex::server {

ListeningSocket::ListeningSocket(std::string_view protocol, const std::string& host,
                                 std::uint16_t port) {
  const std::string service = std::to_string(port);
  const auto refuse = [&](const std::string& reason) {
    throw Error("cannot listen on " + host + ", port " + service + ", for " +
                std::string(protocol) + ": " + reason);
  };
  const auto check = [&](int result) {
    if (result < 0) refuse(std::generic_category().message(errno));
    return result;
  };
  const auto checkLookUp = [&](int result) {
    if (result != 0) refuse(gai_strerror(result));
  };

  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* chosen = nullptr;
  checkLookUp(
      getaddrinfo(host.empty() ? nullptr : host.c_str(), service.c_str(), &wanted, &chosen));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> found(chosen, freeaddrinfo);
  // Of the addresses of a name such as localhost, more clients try the IPv4 one.
  for (addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    if (chosen->ai_family != AF_INET && each->ai_family == AF_INET) chosen = each;
  }
  isIpv6 = chosen->ai_family == AF_INET6;

  const int fd = check(socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  descriptor = base::FileDescriptor(fd);
  const int on = 1;
  check(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
  // Accepted sockets inherit this.
  check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  check(bind(fd, chosen->ai_addr, chosen->ai_addrlen));
  check(listen(fd, SOMAXCONN));

  check(getsockname(fd, chosen->ai_addr, &chosen->ai_addrlen));
  std::array<char, NI_MAXHOST> name{};
  std::array<char, NI_MAXSERV> number{};
  checkLookUp(getnameinfo(chosen->ai_addr, chosen->ai_addrlen, name.data(), name.size(),
                          number.data(), number.size(), NI_NUMERICHOST | NI_NUMERICSERV));
  address = (isIpv6 ? "[" + std::string(name.data()) + "]" : name.data()) + ":" + number.data();
  closePortInForkedChildren(static_cast<std::uint16_t>(std::stoul(number.data())));
}

}  // namespace pyplex::server
