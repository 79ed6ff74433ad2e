#pragma once

#include <cstdint>

namespace pyplex::server {

/// From now on, a child that this process forks closes its copies of the sockets that listen on
/// this TCP port, and of the connections that they have accepted. Any thread may call it.
///
/// Close-on-exec is not enough, since a model's child, such as a DataLoader's worker, may never
/// exec. If it outlived the server, it would keep the port, and the clients would wait for it.
void closePortInForkedChildren(std::uint16_t port);

}  // namespace pyplex::server
