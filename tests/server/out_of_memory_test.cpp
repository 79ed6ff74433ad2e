// A request whose answer finds no memory is dropped, and the server's threads go on.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/http/listener.h"
#include "tests/support/support.h"

namespace pyplex::server {
namespace {

using namespace std::chrono_literals;

class LosingHandler final : public Handler {
 public:
  std::optional<Response> checkHeaders(const Request&) override { return std::nullopt; }
  void handle(Request, Reply) override {}
  Response responseTo(const std::exception&) override { return {}; }
  void sent(Status) noexcept override {}
};

TEST(OutOfMemory, ALostReplyClosesItsConnection) {
  BodyBudget bodies(1000);
  LosingHandler handler;
  const Listener listener({"127.0.0.1", 0, 1, 10, 1000, bodies, 1h, bodies, 0, 1h}, handler);
  const std::string url = listener.url();
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(std::stoi(url.substr(url.rfind(':') + 1)));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  ASSERT_EQ(connect(client, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  const std::string_view request = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
  ASSERT_EQ(write(client, request.data(), request.size()), std::ssize(request));

  char byte = 0;
  EXPECT_TRUE(testing::eventually([&] { return recv(client, &byte, 1, MSG_DONTWAIT) == 0; }));
  EXPECT_TRUE(testing::eventually([&] { return listener.connections() == 0; }));
  close(client);
}

}  // namespace
}  // namespace pyplex::server
