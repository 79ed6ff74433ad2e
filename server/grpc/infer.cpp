#include "server/grpc/infer.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "server/grpc/messages.h"
#include "server/service/inference.h"

namespace pyplex::server {
namespace {

using Mode = Inference::Mode;

/// With this many of a stream's requests unanswered, no further one is read.
constexpr std::size_t kMaxOpenRequests = 128;

class RpcInference : public Inference {
 protected:
  RpcInference(const Service& service, std::shared_ptr<Model> model, Request request, Mode mode,
               const Rpc& rpc)
      : Inference(service, std::move(model), std::move(request), mode), timeout_(rpc.timeout()) {}

 private:
  InferenceRequest parse(const Request& request) final {
    InferenceRequest parsed = parseInferMessage(request.body);
    if (timeout_) parsed.timeout = std::min(*timeout_, parsed.timeout.value_or(*timeout_));
    return parsed;
  }

  const std::optional<double> timeout_;
};

class UnaryInference final : public RpcInference {
 public:
  UnaryInference(const Service& service, std::shared_ptr<Model> model, Request request,
                 std::shared_ptr<Rpc> rpc)
      : RpcInference(service, std::move(model), std::move(request), Mode::Whole, *rpc),
        rpc_(std::move(rpc)) {}

 private:
  Response write(const Outputs& outputs) override {
    return {Status::Ok, writeInferMessage(origin(), format(), outputs)};
  }
  void send(Response response) override { rpc_->finish({}, std::move(response)); }
  void sendFailure(const Failure& failure) override { rpc_->finish(rpcStatusOf(failure)); }

  const std::shared_ptr<Rpc> rpc_;
};

/// One call of ModelStreamInfer. Its requests run at the same time. Those of ordinary models are
/// answered in their order, as Triton's are, while a generator's items leave as they come.
class InferStream final : public std::enable_shared_from_this<InferStream> {
 public:
  InferStream(const Service& service, std::shared_ptr<Rpc> rpc)
      : service_(service), rpc_(std::move(rpc)) {}

  void start() {
    rpc_->onTick([self = shared_from_this()](bool isDraining) {
      if (isDraining) self->stopReading({RpcCode::Unavailable, "the server is stopping"});
    });
    readNext();
  }

  /// Ends a request's turn. Its answer, if it has one, leaves after those of the turns before it.
  void answerInTurn(std::uint64_t turn, std::optional<Response> answer) {
    const std::lock_guard lock(mutex_);
    answers_.emplace(turn, std::move(answer));
    for (auto first = answers_.begin(); first != answers_.end() && first->first == nextToAnswer_;
         first = answers_.erase(first), ++nextToAnswer_) {
      if (first->second) writeLast(std::move(*first->second));
    }
  }

  void writeItem(Response item) { rpc_->write(std::move(item)); }

  /// A request stays open until this has left, so a client that does not read is not read from.
  void writeLast(Response last) {
    last.next = [self = shared_from_this()] { self->closeRequest(); };
    rpc_->write(std::move(last));
  }

  void closeRequest() {
    const std::lock_guard lock(mutex_);
    --open_;
    if (ending_ && open_ == 0) rpc_->finish(*ending_);
    if (!ending_ && open_ == kMaxOpenRequests - 1) readNext();
  }

 private:
  void readNext() {
    rpc_->read(Rpc::Wait::Unlimited, [self = shared_from_this()](std::optional<Request> request) {
      request ? self->receive(std::move(*request)) : self->stopReading({});
    });
  }

  void stopReading(const RpcStatus& status) {
    const std::lock_guard lock(mutex_);
    if (!ending_) ending_ = status;
    if (open_ == 0) rpc_->finish(*ending_);
  }

  void receive(Request request);
  void startRequest(std::uint64_t turn, Request request);

  const Service& service_;
  const std::shared_ptr<Rpc> rpc_;

  /// Guards the rest. The Rpc's own lock may be taken under it.
  std::mutex mutex_;
  std::size_t open_ = 0;
  /// Set once no further request is wanted.
  std::optional<RpcStatus> ending_;
  std::uint64_t turns_ = 0;
  std::uint64_t nextToAnswer_ = 0;
  std::map<std::uint64_t, std::optional<Response>> answers_;
};

Response streamError(std::string_view id, const Failure& failure) {
  return {Status::Ok, writeStreamError(id, rpcStatusOf(failure).message)};
}

/// One request in an InferStream.
class StreamedInference final : public RpcInference {
 public:
  struct Place {
    std::shared_ptr<InferStream> stream;
    std::uint64_t turn;
    std::string id;
  };

  StreamedInference(const Service& service, const std::shared_ptr<Model>& model, Request request,
                    const Rpc& rpc, Place place)
      : RpcInference(service, model, std::move(request),
                     model->yields() ? Mode::Items : Mode::Whole, rpc),
        place_(std::move(place)) {}

 private:
  Response write(const Outputs& outputs) override {
    return {Status::Ok, writeStreamMessage(origin(), format(), outputs, mode() == Mode::Whole)};
  }

  Response writeEnd() override {
    return {Status::Ok, format().marksEnd ? writeStreamMessage(origin(), format(), {}, true) : ""};
  }

  void send(Response response) override {
    InferStream& stream = *place_.stream;
    if (mode() == Mode::Whole) return stream.answerInTurn(place_.turn, std::move(response));
    if (response.next) return stream.writeItem(std::move(response));
    response.body.empty() ? stream.closeRequest() : stream.writeLast(std::move(response));
  }

  void sendFailure(const Failure& failure) override { send(streamError(place_.id, failure)); }

  const Place place_;
};

void InferStream::receive(Request request) {
  std::uint64_t turn = 0;
  {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    turn = turns_++;
    if (++open_ < kMaxOpenRequests) readNext();
  }
  const auto self = shared_from_this();
  service_.whereItFits(
      std::move(request),
      [self, turn](Request& received) { self->startRequest(turn, std::move(received)); },
      [self, turn](const Failure& failure) { self->answerInTurn(turn, streamError({}, failure)); });
}

void InferStream::startRequest(std::uint64_t turn, Request request) {
  InferHeader header = parseInferHeader(request.body.view());
  std::shared_ptr<Model> model;
  try {
    model = service_.models.find(header.model, header.version);
  } catch (const RequestError& error) {
    return answerInTurn(turn, streamError(header.id, describeFailure(error)));
  }
  if (model->yields()) answerInTurn(turn, std::nullopt);
  StreamedInference::Place place{shared_from_this(), turn, std::move(header.id)};
  std::make_shared<StreamedInference>(service_, model, std::move(request), *rpc_, std::move(place))
      ->start();
}

}  // namespace

void serveInferCall(const Service& service, const std::shared_ptr<Rpc>& rpc, Request request) {
  const InferHeader header = parseInferHeader(request.body.view());
  std::shared_ptr<Model> model = service.models.find(header.model, header.version);
  std::make_shared<UnaryInference>(service, std::move(model), std::move(request), rpc)->start();
}

void serveInferStream(const Service& service, const std::shared_ptr<Rpc>& rpc) {
  std::make_shared<InferStream>(service, rpc)->start();
}

}  // namespace pyplex::server
