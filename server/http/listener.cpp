#include "server/http/listener.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "server/http/connection.h"
#include "server/http/listening_socket.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

using Tcp = asio::ip::tcp;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr std::chrono::milliseconds kSweepInterval{200};

/// An event loop and its connections. One timer serves all their time limits, so that a request
/// sets none.
class NetworkThread {
 public:
  explicit NetworkThread(ConnectionContext& context) : context_(context) {
    sweep();
    thread_ = std::thread([this] { run(); });
  }
  ~NetworkThread() { stop(); }

  Executor executor() { return loop_.get_executor(); }

  void adopt(Socket socket) {
    asio::post(loop_, [this, added = std::make_shared<Connection>(std::move(socket), context_)] {
      connections_.push_back(added);
      added->start();
    });
  }

  /// The earliest evictableFrom() of its connections, as of the last sweep or eviction.
  Clock::time_point firstEvictable() const noexcept { return firstEvictable_; }

  /// Closes the connection that firstEvictable() stands for, unless it has been used meanwhile.
  /// Either way it updates that time, and then calls `done` on this thread.
  void evict(std::function<void()> done) {
    asio::post(loop_, [this, expected = firstEvictable(), done = std::move(done)] {
      const Clock::time_point latest = std::min(expected, Clock::now());
      for (const auto& connection : connections_) {
        if (connection->evictableFrom() > latest) continue;
        connection->evict();
        break;
      }
      findFirstEvictable();
      done();
    });
  }

  void stop() noexcept {
    loop_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    while (!loop_.stopped()) loggingExceptions([this] { loop_.run(); })();
  }

  void sweep() {
    timer_.expires_after(kSweepInterval);
    timer_.async_wait([this](ErrorCode) { sweep(); });
    const Clock::time_point now = Clock::now();
    if (context_.draining && !drainingSince_) drainingSince_ = now;
    std::erase_if(connections_, [](const auto& connection) { return !connection->isOpen(); });
    for (const auto& connection : connections_) connection->enforceTimeout(now, drainingSince_);
    findFirstEvictable();
  }

  void findFirstEvictable() {
    Clock::time_point first = Clock::time_point::max();
    for (const auto& connection : connections_)
      first = std::min(first, connection->evictableFrom());
    firstEvictable_ = first;
  }

  ConnectionContext& context_;
  asio::io_context loop_{1};
  Timer timer_{loop_.get_executor()};
  std::vector<std::shared_ptr<Connection>> connections_;
  std::optional<Clock::time_point> drainingSince_;
  std::atomic<Clock::time_point> firstEvictable_{Clock::time_point::max()};
  std::thread thread_;
};

}  // namespace

class Listener::State {
 public:
  State(ListenerOptions options, Handler& handler, ListeningSocket socket)
      : context{std::move(options), handler},
        address(socket.address),
        protocol_(socket.isIpv6 ? Tcp::v6() : Tcp::v4()),
        threads_(startThreads(context)),
        acceptor_(threads_[0]->executor(), protocol_, socket.descriptor.release()),
        pause_(threads_[0]->executor()) {
    acceptor_.non_blocking(true);
    asio::post(acceptor_.get_executor(), [this] { awaitClients(); });
  }
  ~State() { stop(); }

  void stop() noexcept {
    for (const auto& thread : threads_) thread->stop();
  }

  void drain() {
    context.draining = true;
    asio::post(acceptor_.get_executor(), [this] {
      // Closing would reset the connections that the kernel has already accepted.
      acceptWaiting();
      ::shutdown(acceptor_.native_handle(), SHUT_RDWR);
      ErrorCode ignored;
      acceptor_.close(ignored);
      accepting = false;
    });
  }

  ConnectionContext context;
  const std::string address;
  std::atomic<bool> accepting{true};

 private:
  using Threads = std::vector<std::unique_ptr<NetworkThread>>;

  static Threads startThreads(ConnectionContext& context) {
    Threads threads(context.options.threads);
    for (auto& thread : threads) thread = std::make_unique<NetworkThread>(context);
    return threads;
  }

  void awaitClients() {
    if (!accepting) return;
    if (acceptWaiting() || !isClientWaiting()) {
      acceptor_.async_wait(Tcp::acceptor::wait_read, [this](ErrorCode) { awaitClients(); });
      return;
    }
    // The client may be a probe, so an unused connection gives up its place.
    NetworkThread& oldest = **std::min_element(
        threads_.begin(), threads_.end(),
        [](const auto& a, const auto& b) { return a->firstEvictable() < b->firstEvictable(); });
    if (oldest.firstEvictable() <= Clock::now()) {
      oldest.evict([this] { asio::post(pause_.get_executor(), [this] { awaitClients(); }); });
      return;
    }
    pause_.expires_after(kSweepInterval);
    pause_.async_wait([this](ErrorCode) { awaitClients(); });
  }

  bool isClientWaiting() {
    pollfd readable{acceptor_.native_handle(), POLLIN, 0};
    return poll(&readable, 1, 0) != 0;
  }

  /// Returns false if it must leave some waiting, for lack of descriptors or memory. It calls
  /// accept4 itself, since Asio's sockets would leak into the programs that a model starts.
  bool acceptWaiting() {
    while (context.open < context.options.maxConnections) {
      const int fd = accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
      if (fd < 0 && (errno == EINTR || errno == ECONNABORTED)) continue;
      if (fd < 0) return errno == EAGAIN;
      NetworkThread& thread = *threads_[accepted_++ % threads_.size()];
      Socket socket(thread.executor());
      ++context.open;
      try {
        socket.assign(protocol_, fd);
        thread.adopt(std::move(socket));
      } catch (const boost::system::system_error&) {
        ::close(fd);
        --context.open;
        return false;
      } catch (const std::bad_alloc&) {
        --context.open;
        return false;
      }
    }
    return false;
  }

  const Tcp protocol_;
  Threads threads_;
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_;
  Timer pause_;
  std::size_t accepted_ = 0;
};

Listener::Listener(ListenerOptions options, Handler& handler) {
  ListeningSocket socket("HTTP", options.host, options.port);
  state_ = std::make_unique<State>(std::move(options), handler, std::move(socket));
}

Listener::~Listener() = default;

std::string Listener::url() const {
  const char* scheme = state_->context.options.tls != nullptr ? "https://" : "http://";
  return scheme + state_->address;
}

std::size_t Listener::connections() const noexcept { return state_->context.open; }
void Listener::drain() { state_->drain(); }
bool Listener::isDrained() const noexcept { return !state_->accepting && connections() == 0; }
void Listener::stop() noexcept { state_->stop(); }

}  // namespace pyplex::server
