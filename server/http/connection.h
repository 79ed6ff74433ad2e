// One client's connection. Only listener.cpp includes this, so that Boost.Asio is compiled once.
#pragma once

#include <linux/sockios.h>
#include <poll.h>
#include <pyplex/options.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <charconv>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "server/http/listener.h"
#include "server/http/parser.h"
#include "server/http/tls.h"
#include "server/seconds.h"

namespace pyplex::server {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::ip::tcp, Executor>;

/// What a listener's connections have in common.
struct ConnectionContext {
  const ListenerOptions options;
  Handler& handler;
  std::atomic<bool> draining{false};
  std::atomic<std::size_t> open{0};
};

/// Reads a request, waits for its reply, writes that, and starts again. It belongs to one network
/// thread, which keeps it until it is closed.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, ConnectionContext& context)
      : socket_(std::move(socket)), context_(context), input_(kFirstInputBytes) {
    if (context.options.tls == nullptr) return;
    socket_.native_non_blocking(true);
    tls_ = context.options.tls->accept(socket_.native_handle());
  }

  bool isOpen() const noexcept { return phase_ != Phase::Closed; }

  void start() {
    enter(Phase::Idle);
    guarded([this] {
      parser_.emplace(context_.options.maxBodyBytes);
      parser_->request().share = BodyBudget::Share(context_.options.bodies);
      parser_->request().responseShare = BodyBudget::Share(context_.options.responses);
      // Most clients wait for the response, so there is seldom anything to parse yet.
      begin_ == end_ ? read() : parse();
    });
  }

  /// Ends the connection if its client has fallen too far behind or has gone away, or if no reply
  /// can come.
  void enforceTimeout(Clock::time_point now, std::optional<Clock::time_point> drainingSince) {
    if (phase_ == Phase::Handling) {
      if (replyToken_.use_count() == 1 || hasClientGone()) close();
      return;
    }
    if (phase_ == Phase::Writing) creditDelivery();
    const ListenerOptions& options = context_.options;
    Clock::time_point deadline =
        since_ + (phase_ == Phase::Lingering ? kLinger : options.idleTimeout);
    if (drainingSince) {
      const Clock::duration lag = phase_ == Phase::Idle ? kIdleGrace : options.drainLag;
      deadline = std::min(deadline, std::max(since_, *drainingSince) + lag);
    }
    if (now < deadline) return;
    if (phase_ != Phase::Head && phase_ != Phase::Body) return close();
    ErrorCode ignored;
    socket_.cancel(ignored);
    refuse(RequestError(
        "the rest of the request did not arrive in time (--idle-timeout, --min-rate-kib)",
        ErrorKind::Stalled));
  }

  /// From when it may be closed to make room for a new one. Idle ones go first.
  Clock::time_point evictableFrom() const noexcept {
    if (phase_ == Phase::Handling || !isOpen()) return Clock::time_point::max();
    return since_ +
           (phase_ == Phase::Idle || phase_ == Phase::Lingering ? kIdleGrace : kEvictableLag);
  }

  void evict() { close(); }

 private:
  enum class Phase { Idle, Head, Body, Handling, Writing, Lingering, Closed };

  static constexpr std::size_t kFirstInputBytes = 8192;
  /// How long an idle connection stays open in a drain or at the limit on connections, since a
  /// request may be on its way.
  static constexpr Clock::duration kIdleGrace = std::chrono::seconds(1);
  /// At that limit, how far a client may fall behind in the middle of a request or a response.
  static constexpr Clock::duration kEvictableLag = std::chrono::seconds(5);
  /// How long input is discarded after a refusal. Closing with input unread would reset the
  /// connection, and the client would never see why.
  static constexpr Clock::duration kLinger = std::chrono::seconds(5);
  static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

  void enter(Phase phase) {
    phase_ = phase;
    since_ = Clock::now();
  }

  /// Bytes buy the time that they would take at the minimum rate. They buy none of the future, so a
  /// client cannot send most of a large body at once and then hold its memory with a trickle.
  void creditProgress(std::size_t bytes) {
    const auto rate = static_cast<double>(context_.options.minRate);
    const Clock::time_point now = Clock::now();
    since_ =
        rate > 0 ? std::min(now, since_ + fromSeconds(static_cast<double>(bytes) / rate)) : now;
  }

  /// The kernel lets a write go on only once a third of its buffer, which may hold megabytes, has
  /// been read. A slow client that is reading gets its credit before that.
  void creditDelivery() {
    int unread = 0;
    if (ioctl(socket_.native_handle(), SIOCOUTQ, &unread) != 0) return;
    const int before = std::exchange(lastUnread_, unread);
    if (unread >= before) return;
    creditProgress(static_cast<std::size_t>(before - unread));
    creditedEarly_ += static_cast<std::size_t>(before - unread);
  }

  /// A client that has only finished sending looks like one that has closed its socket, until
  /// something is sent to it. So it gets the first byte of its response, and a closed one resets.
  bool hasClientGone() {
    pollfd state{socket_.native_handle(), POLLRDHUP, 0};
    if (poll(&state, 1, 0) <= 0) return false;
    // These have no byte that could be sent ahead.
    if (tls_ || isInParts_) return true;
    if (sentEarly_ == 0 &&
        ::send(state.fd, Response::kStart.data(), 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1) {
      sentEarly_ = 1;
      poll(&state, 1, 0);
    }
    return (state.revents & (POLLERR | POLLHUP)) != 0;
  }

  void close() {
    if (!isOpen()) return;
    if (phase_ == Phase::Handling || isInParts_) cancellation_.cancel();
    phase_ = Phase::Closed;
    nextPart_ = nullptr;
    tls_.reset();
    ErrorCode ignored;
    // A model may have forked, and the child's descriptor would keep the connection up.
    socket_.shutdown(Socket::shutdown_send, ignored);
    socket_.close(ignored);
    parser_.reset();
    --context_.open;
  }

  template <typename Step>
  void guarded(Step step) {
    try {
      step();
    } catch (const RequestError& error) {
      refuse(error);
    } catch (const std::bad_alloc& error) {
      refuse(error);
    }
  }

  /// Tries a read or a write of the TLS session whenever the socket is ready for it, and then calls
  /// `done` as Asio would. Asio's own TLS stream would have this class compiled twice.
  void throughTls(std::function<TlsSession::Result()> attempt,
                  std::function<void(ErrorCode, std::size_t)> done) {
    using Outcome = TlsSession::Outcome;
    const TlsSession::Result result = attempt();
    if (result.outcome == Outcome::NotTls) {
      tls_.reset();
      return refuse(RequestError("this port speaks TLS: use https"));
    }
    if (result.outcome == Outcome::Done || result.outcome == Outcome::Closed) {
      const ErrorCode error = result.outcome == Outcome::Done ? ErrorCode() : asio::error::eof;
      return asio::post(socket_.get_executor(),
                        [done = std::move(done), error, result] { done(error, result.count); });
    }
    socket_.async_wait(
        result.outcome == Outcome::WantsRead ? Socket::wait_read : Socket::wait_write,
        [this, phase = phase_, attempt = std::move(attempt),
         done = std::move(done)](ErrorCode error) {
          // If the phase has changed, the memory that `attempt` uses may be gone.
          if (phase != phase_) return;
          error ? done(error, 0) : throughTls(attempt, done);
        });
  }

  void read() {
    asio::mutable_buffer room;
    const std::size_t missing = phase_ == Phase::Body ? parser_->missingBytes() : 0;
    if (missing > 0) {
      room = {parser_->request().body.prepare(missing), missing};
    } else {
      std::memmove(input_.data(), input_.data() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
      // kMaxHeaderBytes is always enough, since the parser refuses a longer head.
      if (end_ == input_.size() || phase_ >= Phase::Body) input_.resize(kMaxHeaderBytes);
      room = {input_.data() + end_, input_.size() - end_};
    }
    auto done = [this, self = shared_from_this(), missing, phase = phase_](ErrorCode error,
                                                                           std::size_t count) {
      if (phase != phase_) return;  // It timed out meanwhile.
      if (error) return close();
      if (phase_ == Phase::Lingering) return read();
      if (phase_ == Phase::Body) creditProgress(count);
      if (missing > 0) {
        parser_->request().body.commit(count);
      } else {
        end_ += count;
      }
      guarded([this] { parse(); });
    };
    if (!tls_) return socket_.async_read_some(room, std::move(done));
    throughTls(
        [this, room] {
          return tls_->read({static_cast<char*>(room.data()), room.size()});
        },
        std::move(done));
  }

  /// Feeds the parser until it needs more input, or until `reached`.
  void feedUntil(bool (RequestParser::*reached)() const noexcept) {
    while (!((*parser_).*reached)()) {
      const std::size_t used = parser_->feed({input_.data() + begin_, end_ - begin_});
      if (used == 0) return;
      begin_ += used;
    }
  }

  void parse() {
    if (phase_ == Phase::Idle) {
      // Some clients follow a body with a line end, which begins no request.
      while (begin_ < end_ && (input_[begin_] == '\r' || input_[begin_] == '\n')) ++begin_;
      if (begin_ == end_) return read();
      // The idle timeout covers the whole head, while a body earns more time as it arrives.
      enter(Phase::Head);
    }
    const bool inHead = phase_ == Phase::Head;
    if (inHead) {
      feedUntil(&RequestParser::hasHead);
      if (!parser_->hasHead()) return read();
      omitsBody_ = parser_->request().method == "HEAD";
      if (auto refusal = context_.handler.checkHeaders(parser_->request())) {
        return parser_->isDone() ? respond(std::move(*refusal)) : refuse(std::move(*refusal));
      }
      parser_->request().share.checkRoomFor(parser_->missingBytes());
    }
    feedUntil(&RequestParser::isDone);
    parser_->request().share.growTo(parser_->request().body.size());
    if (parser_->isDone()) return dispatch();
    if (inHead) enter(Phase::Body);
    if (inHead && parser_->expectsContinue()) return write(kContinue, {}, &Connection::resumeBody);
    read();
  }

  void resumeBody() {
    enter(Phase::Body);
    guarded([this] { read(); });
  }

  void dispatch() {
    phase_ = Phase::Handling;
    parser_->request().cancellation = cancellation_;
    context_.handler.handle(
        std::move(parser_->request()), [self = weak_from_this(), token = replyToken_,
                                        executor = socket_.get_executor()](Response response) {
          asio::post(executor, [self, token, response = std::move(response)]() mutable {
            if (const auto connection = self.lock()) connection->respond(std::move(response));
          });
        });
  }

  void respond(Response response) {
    if (!isOpen()) return;
    if (!isInParts_) response.headers += parser_->echoedHeaders();
    if (isInParts_ || response.next) return sendPart(std::move(response));
    const bool keepAlive = parser_->keepsAlive() && !context_.draining;
    const bool clientIsDone = !parser_->keepsAlive() && begin_ == end_;
    send(std::move(response), keepAlive,
         keepAlive      ? &Connection::start
         : clientIsDone ? &Connection::close
                        : &Connection::linger);
  }

  void sendPart(Response part) {
    const bool isChunked = parser_->acceptsChunks();
    const bool keepAlive = isChunked && parser_->keepsAlive() && !context_.draining;
    head_.clear();
    if (!isInParts_) {
      context_.handler.sent(part.status);
      head_ =
          part.head(keepAlive, isChunked ? Response::Framing::Chunks : Response::Framing::Close);
    }
    takeBody(part);
    nextPart_ = std::move(part.next);
    isInParts_ = nextPart_ != nullptr;
    if (isChunked && !body_.empty()) {
      char digits[2 * sizeof(std::size_t)];
      head_.append(digits, std::to_chars(digits, std::end(digits), body_.size(), 16).ptr);
      head_ += "\r\n";
      body_ += "\r\n";
    }
    if (isChunked && !isInParts_) body_ += "0\r\n\r\n";
    write(std::string_view(head_).substr(std::exchange(sentEarly_, 0)), body_,
          isInParts_  ? &Connection::awaitPart
          : keepAlive ? &Connection::start
                      : &Connection::linger);
  }

  void awaitPart() {
    phase_ = Phase::Handling;
    std::exchange(nextPart_, nullptr)();
  }

  /// Answers a request that has not been read to its end, after which no other can follow.
  void refuse(Response response) {
    if (parser_) response.headers += parser_->echoedHeaders();
    parser_.reset();
    send(std::move(response), false, &Connection::linger);
  }

  void refuse(const std::exception& error) { refuse(context_.handler.responseTo(error)); }

  void send(Response response, bool keepAlive, void (Connection::*next)()) {
    context_.handler.sent(response.status);
    head_ = response.head(keepAlive);
    takeBody(response);
    write(std::string_view(head_).substr(std::exchange(sentEarly_, 0)), body_, next);
  }

  void takeBody(Response& response) {
    body_ = std::exchange(omitsBody_, false) ? std::string() : std::move(response.body);
    if (body_.size() > Response::kMaxUncountedBytes) bodyShare_.setTo(body_.size());
    response.share.release();
  }

  void write(std::string_view first, std::string_view second, void (Connection::*next)()) {
    enter(Phase::Writing);
    writeRest(first, second, next);
  }

  void writeRest(std::string_view first, std::string_view second, void (Connection::*next)()) {
    auto done = [this, self = shared_from_this(), first, second, next](ErrorCode error,
                                                                       std::size_t count) {
      if (error || !isOpen()) return close();
      creditProgress(count - std::min(count, std::exchange(creditedEarly_, 0)));
      lastUnread_ = 0;
      if (count < first.size()) return writeRest(first.substr(count), second, next);
      if (count < first.size() + second.size()) {
        return writeRest({}, second.substr(count - first.size()), next);
      }
      std::string().swap(body_);
      bodyShare_.release();
      (this->*next)();
    };
    if (tls_) {
      return throughTls(
          [this, bytes = first.empty() ? second : first] { return tls_->write(bytes); },
          std::move(done));
    }
    const std::array<asio::const_buffer, 2> buffers{asio::buffer(first.data(), first.size()),
                                                    asio::buffer(second.data(), second.size())};
    socket_.async_write_some(buffers, std::move(done));
  }

  void linger() {
    enter(Phase::Lingering);
    parser_.reset();
    begin_ = end_ = 0;
    tls_.reset();
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    read();
  }

  Socket socket_;
  /// Null without TLS, and once only discarding is left to do.
  std::unique_ptr<TlsSession> tls_;
  ConnectionContext& context_;
  Phase phase_ = Phase::Idle;
  /// When the phase began, moved on by creditProgress(). The client is behind by the time since.
  Clock::time_point since_;
  /// For creditDelivery(), since the last write: what the kernel held, and what has been credited.
  int lastUnread_ = 0;
  std::size_t creditedEarly_ = 0;

  /// What has been read and not parsed lies from begin_ to end_.
  std::vector<char> input_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<RequestParser> parser_;

  /// Shared with the Reply, and then with its response on the way here. If only this copy is left,
  /// the reply was lost, as when memory runs out, and the connection must close.
  const std::shared_ptr<char> replyToken_ = std::make_shared<char>();
  const Cancellation cancellation_;
  /// How much of the response's head hasClientGone() has sent.
  std::size_t sentEarly_ = 0;
  bool omitsBody_ = false;
  /// Whether a response has begun whose last part has not come, and what asks for the next one.
  bool isInParts_ = false;
  std::function<void()> nextPart_;
  std::string head_;
  std::string body_;
  BodyBudget::Share bodyShare_{context_.options.responses};
};

}  // namespace pyplex::server
