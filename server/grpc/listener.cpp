// grpc++ is used through its generic, asynchronous interface. Every call is then a stream of bytes
// each way, whatever its method. An operation on a call, such as a read, starts with a tag, and
// one of our threads later takes that tag from its completion queue. A call may have one read and
// one write under way at a time.
#include "server/grpc/listener.h"

#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pyplex/errors.h>
#include <sys/socket.h>

#include <climits>
#include <future>
#include <list>
#include <thread>

#include "server/grpc/acceptor.h"
#include "server/grpc/api.h"
#include "server/http/tls.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

constexpr std::chrono::milliseconds kTickInterval{200};
/// How long a drain leaves the idle connections open, so that their last answers arrive.
constexpr std::chrono::seconds kIdleConnectionGrace{1};
/// How many new calls each thread is ready for, before it has dealt with any of them.
constexpr int kCallsAwaited = 16;
constexpr int kMaxCallsPerConnection = 1024;

/// What a listener's calls have in common.
struct CallContext {
  const Service& service;
  grpc::AsyncGenericService generic{};
  std::atomic<bool> isDraining{false};
  std::atomic<std::size_t> open{0};
};

/// grpc++ would decompress a message to any size, so that is left to decompress(). It does not tell
/// us the coding, but no request begins as these do: 0x1f is no field, and 0x78 is field 15.
const char* codingOf(std::string_view message) {
  return message.starts_with('\x1f') ? "gzip" : message.starts_with('\x78') ? "deflate" : "";
}

/// The response's memory, and its share of the budget, go once grpc++ has sent it.
grpc::ByteBuffer bufferOf(Response message) {
  auto* owned = new Response{.body = std::move(message.body), .share = std::move(message.share)};
  const grpc::Slice slice(
      owned->body.data(), owned->body.size(),
      [](void* response) { delete static_cast<Response*>(response); }, owned);
  return {&slice, 1};
}

class RpcThread;

class GrpcCall final : public Rpc, public std::enable_shared_from_this<GrpcCall> {
 public:
  /// An operation that is under way. It keeps its call alive.
  struct Tag {
    void (GrpcCall::*onDone)(bool succeeded);
    std::shared_ptr<GrpcCall> call{};

    void complete(bool succeeded) {
      const std::shared_ptr<GrpcCall> kept = std::move(call);
      ((*kept).*onDone)(succeeded);
    }
  };

  GrpcCall(CallContext& context, RpcThread& thread) : context_(context), thread_(thread) {}

  /// Waits for a client to make the call.
  void await(grpc::ServerCompletionQueue& queue) {
    call_.AsyncNotifyWhenDone(start(ended_));
    context_.generic.RequestCall(&call_, &stream_, &queue, &queue, start(accepted_));
  }

  const std::string& method() const noexcept override { return call_.method(); }
  std::string_view authorization() const noexcept override { return authorization_; }

  std::optional<double> timeout() const override {
    const auto deadline = call_.deadline();
    if (deadline == std::chrono::system_clock::time_point::max()) return std::nullopt;
    return std::max(0.0, toSeconds(deadline - std::chrono::system_clock::now()));
  }

  void read(Wait wait, std::function<void(std::optional<Request>)> done) override {
    const std::lock_guard lock(mutex_);
    if (isOver_ || status_) return;
    onRead_ = std::move(done);
    readingSince_ = wait == Wait::Limited ? Clock::now() : Clock::time_point::max();
    stream_.Read(&incoming_, start(read_));
  }

  void write(Response message) override {
    const std::lock_guard lock(mutex_);
    if (isOver_ || status_) return;
    outgoing_.push_back(std::move(message));
    writeNext();
  }

  void finish(RpcStatus status, std::optional<Response> last) override {
    const std::lock_guard lock(mutex_);
    if (isOver_ || status_) return;
    if (last) outgoing_.push_back(std::move(*last));
    status_.emplace(static_cast<grpc::StatusCode>(status.code), status.message);
    writeNext();
  }

  void onTick(std::function<void(bool)> tick) override {
    const std::lock_guard lock(mutex_);
    if (!isOver_) tick_ = std::make_shared<std::function<void(bool)>>(std::move(tick));
  }

  /// Cancels the call if its client has neither sent nor taken a message in time.
  void tick(Clock::time_point now, Clock::duration patience) {
    std::unique_lock lock(mutex_);
    if (isOver_) return;
    const bool isStalled = now - patience > std::min(readingSince_, writingSince_);
    const auto tick = tick_;
    lock.unlock();
    if (isStalled) call_.TryCancel();
    if (tick) (*tick)(context_.isDraining);
  }

 private:
  void* start(Tag& tag) {
    tag.call = shared_from_this();
    return &tag;
  }

  void onAccepted(bool succeeded);

  void onRead(bool succeeded) {
    std::unique_lock lock(mutex_);
    const auto done = std::exchange(onRead_, nullptr);
    readingSince_ = Clock::time_point::max();
    lock.unlock();
    try {
      done(succeeded ? std::optional(takeMessage()) : std::nullopt);
    } catch (const std::exception& error) {
      finish(rpcStatusOf(describeFailure(error)), {});
    }
  }

  Request takeMessage() {
    Request request;
    std::vector<grpc::Slice> slices;
    incoming_.Dump(&slices);
    request.body.prepare(incoming_.Length());
    incoming_.Clear();
    for (const grpc::Slice& slice : slices) {
      request.body.append({reinterpret_cast<const char*>(slice.begin()), slice.size()});
    }
    request.contentEncoding = codingOf(request.body.view());
    request.share = BodyBudget::Share(context_.service.bodies);
    request.responseShare = BodyBudget::Share(context_.service.responses);
    request.cancellation = cancellation_;
    request.ids = ids_;
    return request;
  }

  /// Needs the lock.
  void writeNext() {
    if (isWriting_ || hasFinished_ || (outgoing_.empty() && !status_)) return;
    isWriting_ = true;
    writingSince_ = Clock::now();
    // A message goes together with the status only if that is OK.
    hasFinished_ = status_ && outgoing_.size() <= (status_->ok() ? 1 : 0);
    if (outgoing_.empty()) return stream_.Finish(*status_, start(written_));
    onWritten_ = std::move(outgoing_.front().next);
    const grpc::ByteBuffer buffer = bufferOf(std::move(outgoing_.front()));
    outgoing_.pop_front();
    hasFinished_ ? stream_.WriteAndFinish(buffer, {}, *status_, start(written_))
                 : stream_.Write(buffer, start(written_));
  }

  void onWritten(bool succeeded) {
    std::unique_lock lock(mutex_);
    const auto next = std::exchange(onWritten_, nullptr);
    writingSince_ = Clock::time_point::max();
    isWriting_ = false;
    // After a failure, onEnded() follows.
    const bool isBroken = !succeeded || isOver_;
    hasFinished_ = hasFinished_ || isBroken;
    writeNext();
    lock.unlock();
    if (next && !isBroken) next();
  }

  void onEnded(bool) {
    // Declared first, so that what they own is destroyed after the lock is released.
    std::list<Response> unsent;
    std::shared_ptr<std::function<void(bool)>> tick;
    RpcCode code = RpcCode::Cancelled;
    {
      const std::lock_guard lock(mutex_);
      isOver_ = true;
      if (status_ && !call_.IsCancelled()) code = static_cast<RpcCode>(status_->error_code());
      unsent.swap(outgoing_);
      tick.swap(tick_);
    }
    if (call_.IsCancelled()) cancellation_.cancel();
    --context_.open;
    context_.service.metrics.countRpc(nameOf(code));
  }

  CallContext& context_;
  RpcThread& thread_;
  grpc::GenericServerContext call_;
  grpc::GenericServerAsyncReaderWriter stream_{&call_};
  Tag accepted_{&GrpcCall::onAccepted};
  Tag read_{&GrpcCall::onRead};
  Tag written_{&GrpcCall::onWritten};
  Tag ended_{&GrpcCall::onEnded};
  const Cancellation cancellation_;
  std::string_view authorization_;
  RequestIds ids_;
  grpc::ByteBuffer incoming_;

  /// Guards the rest. No callback runs under it.
  std::mutex mutex_;
  std::function<void(std::optional<Request>)> onRead_;
  std::function<void()> onWritten_;
  std::shared_ptr<std::function<void(bool)>> tick_;
  std::list<Response> outgoing_;
  /// Set by finish(), and sent once nothing else is waiting.
  std::optional<grpc::Status> status_;
  bool isWriting_ = false;
  /// Whether the last write has begun, and whether grpc++ has said that the call is over.
  bool hasFinished_ = false;
  bool isOver_ = false;
  /// The maximum stands for no wait that could time out.
  Clock::time_point readingSince_ = Clock::time_point::max();
  Clock::time_point writingSince_ = Clock::time_point::max();
};

/// A completion queue, its calls, and the thread that serves them.
class RpcThread {
 public:
  RpcThread(CallContext& context, std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : context_(context), queue_(std::move(queue)) {}

  /// The server must have shut down.
  ~RpcThread() {
    queue_->Shutdown();
    thread_.joinable() ? thread_.join() : run();
  }

  void start() {
    for (int i = 0; i < kCallsAwaited; ++i) awaitCall();
    thread_ = std::thread([this] { run(); });
  }

  /// Takes on a call that a client has made, and waits for another in its place.
  void adopt(const std::shared_ptr<GrpcCall>& call) {
    awaitCall();
    calls_.push_back(call);
  }

 private:
  void awaitCall() { std::make_shared<GrpcCall>(context_, *this)->await(*queue_); }

  void run() {
    const gpr_timespec wait = gpr_time_from_millis(kTickInterval.count(), GPR_TIMESPAN);
    Clock::time_point nextTick;
    for (;;) {
      void* tag = nullptr;
      bool succeeded = false;
      const auto event = queue_->AsyncNext(&tag, &succeeded, wait);
      if (event == grpc::CompletionQueue::SHUTDOWN) return;
      loggingExceptions([&] {
        if (event == grpc::CompletionQueue::GOT_EVENT) {
          static_cast<GrpcCall::Tag*>(tag)->complete(succeeded);
        }
        if (const Clock::time_point now = Clock::now(); now >= nextTick) {
          nextTick = now + kTickInterval;
          tick(now);
        }
      })();
    }
  }

  void tick(Clock::time_point now) {
    const ServerOptions& options = context_.service.options;
    const Clock::duration patience =
        context_.isDraining ? drainLag(options) : fromSeconds(options.idleTimeout);
    std::erase_if(calls_, std::mem_fn(&std::weak_ptr<GrpcCall>::expired));
    for (const std::weak_ptr<GrpcCall>& each : calls_) {
      if (const auto call = each.lock()) call->tick(now, patience);
    }
  }

  CallContext& context_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<std::weak_ptr<GrpcCall>> calls_;
  std::thread thread_;
};

void GrpcCall::onAccepted(bool succeeded) {
  // The server has shut down. grpc++ never reports the end of a call that has not begun.
  if (!succeeded) return ended_.call.reset();
  ++context_.open;
  try {
    thread_.adopt(shared_from_this());
    for (const auto& [key, value] : call_.client_metadata()) {
      const std::string_view name(key.data(), key.size()), text(value.data(), value.size());
      name == "authorization" ? void(authorization_ = text) : ids_.readHeader(name, text);
    }
    if (!ids_.request.empty()) call_.AddInitialMetadata("x-request-id", ids_.request);
    if (!ids_.traceParent.empty()) call_.AddInitialMetadata("traceparent", ids_.traceParent);
    serveRpc(context_.service, shared_from_this());
  } catch (const std::exception& error) {
    finish(rpcStatusOf(describeFailure(error)), {});
  }
}

std::shared_ptr<grpc::ServerCredentials> credentialsOf(const TlsCredentials* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  constexpr unsigned kSecondsBetweenLooks = 1;
  const std::string authorities = tls->authoritiesPath();
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          tls->identityPath(), tls->identityPath(), authorities, kSecondsBetweenLooks));
  options.watch_identity_key_cert_pairs();
  if (!authorities.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

template <typename Number>
int capped(Number value) {
  return static_cast<int>(std::min<Number>(value, INT_MAX - 1));
}

int idleMilliseconds(const ServerOptions& options) {
  return capped(options.idleTimeout * 1000 + 1);
}

void setLimits(grpc::ServerBuilder& builder, const ServerOptions& options) {
  builder.SetMaxReceiveMessageSize(capped(options.maxBodyBytes));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idleMilliseconds(options));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, idleMilliseconds(options));
  // grpc++ checks a message's size only once it has all of it. This bounds what it holds meanwhile.
  constexpr std::size_t kBytesForConnections = std::size_t{256} << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(
      options.maxTotalBodyBytes + options.maxBodyBytes + kBytesForConnections));
}

/// Keeps grpc++'s lines, such as those about a failed handshake, in the log's own form.
void forwardLibraryLog() {
#if !defined(GRPC_CPP_VERSION_MINOR) || GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* line) {
    log(LogLevel::Info, "grpc_log", {{"message", line->message}});
  });
#endif
}

class GrpcListener final : public RpcListener {
 public:
  GrpcListener(const Service& service, std::size_t maxConnections, const TlsCredentials* tls)
      : context_{service} {
    forwardLibraryLog();
    // Debian builds grpc++'s locks with this debugging aid on, which records every lock's order.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    const ServerOptions& options = service.options;
    ListeningSocket socket("gRPC", options.host, options.grpcPort.value_or(0));
    address_ = socket.address;
    // Accepted sockets inherit this. A client that has vanished would keep its place much longer.
    const int patience = idleMilliseconds(options);
    setsockopt(socket.descriptor.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &patience, sizeof patience);
    grpc::ServerBuilder builder;
    entrance_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentialsOf(tls));
    builder.RegisterAsyncGenericService(&context_.generic);
    setLimits(builder, options);
    for (std::size_t i = 0; i < options.networkThreads; ++i) {
      threads_.emplace_back(context_, builder.AddCompletionQueue());
    }
    server_ = builder.BuildAndStart();
    if (!server_) throw Error("grpc++ could not start its server");
    for (RpcThread& thread : threads_) thread.start();
    const auto adopt = [this, listening = socket.descriptor.get()](base::FileDescriptor accepted) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.listener_fd = listening;
      connection.fd = accepted.release();
      entrance_->HandleNewConnection(&connection);
    };
    acceptor_.emplace(std::move(socket), maxConnections, adopt);
  }

  ~GrpcListener() override { GrpcListener::stop(Clock::time_point::max()); }

  std::string address() const override { return address_; }

  void drain() override {
    if (context_.isDraining.exchange(true)) return;
    acceptor_.reset();
    // It returns once every call is destroyed and every connection is closed.
    shutdown_ = std::async(std::launch::async, [this] { server_->Shutdown(); });
    lastBusy_ = Clock::now();
  }

  bool isDrained() override {
    if (context_.open > 0) lastBusy_ = Clock::now();
    return hasShutDown({}) || Clock::now() - lastBusy_ > kIdleConnectionGrace;
  }

  bool stop(Clock::time_point deadline) override {
    drain();
    while (!hasShutDown(std::chrono::milliseconds(10))) {
      grpc_server_cancel_all_calls(server_->c_server());
      if (Clock::now() > deadline) return false;
    }
    return true;
  }

 private:
  bool hasShutDown(Clock::duration wait) const {
    return shutdown_.wait_for(wait) == std::future_status::ready;
  }

  CallContext context_;
  /// The queues must outlive the server.
  std::list<RpcThread> threads_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance_;
  std::optional<Acceptor> acceptor_;
  std::string address_;
  std::future<void> shutdown_;
  Clock::time_point lastBusy_;
};

}  // namespace

std::unique_ptr<RpcListener> listenForRpcs(const Service& service, std::size_t maxConnections,
                                           const TlsCredentials* tls) {
  return std::make_unique<GrpcListener>(service, maxConnections, tls);
}

}  // namespace pyplex::server
