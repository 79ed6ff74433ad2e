// A request whose answer finds no memory is dropped, and the server's threads go on.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include "server/http/listener.h"
#include "server/models/batcher.h"
#include "tests/support/support.h"

namespace pyplex::server {
namespace {

using namespace std::chrono_literals;

class LosingHandler final : public Handler {
 public:
  std::optional<Response> screen(const Request&) override { return std::nullopt; }
  void handle(Request, Reply) override {}
  void sent(Status) noexcept override {}
};

TEST(OutOfMemory, ALostReplyClosesItsConnection) {
  BodyBudget bodies(1000);
  LosingHandler handler;
  const Listener listener({"127.0.0.1", 0, 1, 10, 1000, bodies, 1h}, handler);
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

TEST(OutOfMemory, TheBatcherGoesOn) {
  Batcher::Target target;
  target.run = [](Call, Clock::time_point, const Done& done) {
    done({{"y", DType::Float32, {1}, Tensor::zeros({1})}}, nullptr);
  };
  target.observe = [batches = 0](std::size_t) mutable {
    if (++batches == 1) throw std::bad_alloc();
  };
  target.concurrency = 1;
  Batcher batcher({.maxSize = 2, .maxWait = 0}, target);
  const auto failureOfCall = [&](bool answerThrows) {
    const auto failure = std::make_shared<std::promise<bool>>();
    batcher.submit({{Tensor::zeros({1})}, {}}, Clock::now() + 1h,
                   [=](const Outputs&, const std::exception_ptr& error) {
                     failure->set_value(error != nullptr);
                     if (answerThrows) throw std::bad_alloc();
                   });
    return failure->get_future().get();
  };
  EXPECT_FALSE(failureOfCall(false));  // The first runs alone, on this thread.
  EXPECT_TRUE(failureOfCall(true));
  EXPECT_FALSE(failureOfCall(true));
  EXPECT_FALSE(failureOfCall(false));
}

}  // namespace
}  // namespace pyplex::server
