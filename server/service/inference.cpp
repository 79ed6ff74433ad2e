#include "server/service/inference.h"

#include <algorithm>

#include "server/http/compression.h"
#include "server/http/status.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

// Work up to these sizes takes a fraction of a millisecond, so it is done in place: on the network
// thread or the interpreter's, with no hop to a worker.
constexpr std::size_t kMaxListsMadeInPlace = 4096;
constexpr std::size_t kMaxElementsWrittenInPlace = 2048;
/// A smaller response gains less time on the network than compressing it takes.
constexpr std::size_t kMinBytesCompressed = 16384;

/// For inputs, this may exceed the body's: two bytes of JSON can become eight in a tensor.
std::size_t bytesIn(const std::vector<NamedTensor>& tensors) {
  std::size_t bytes = 0;
  for (const NamedTensor& named : tensors) {
    bytes += named.tensor.nbytes();
    for (const std::string& string : named.strings) bytes += string.size();
  }
  return bytes;
}

LogLevel levelFor(Status status) {
  // Under overload, a line for each refusal would only add to the load.
  if (status == Status::Ok || status == Status::Unavailable) return LogLevel::Debug;
  return status < Status::InternalError ? LogLevel::Info : LogLevel::Error;
}

}  // namespace

Inference::Inference(const Service& service, std::shared_ptr<Model> model, Request request,
                     Mode mode)
    : service_(service), model_(std::move(model)), mode_(mode), request_(std::move(request)) {}

Inference::~Inference() {
  if (!stream_ || isFinished_) return;
  loggingExceptions([this] {
    const Failure failure{ErrorKind::Cancelled, "the client stopped reading the stream"};
    finish(&failure);
  })();
}

template <typename Step>
void Inference::onWorker(Step step) {
  service_.workers.post(loggingExceptions(
      [self = shared_from_this(), step = std::move(step)] { self->guarded(step); }));
}

void Inference::start() {
  guarded([&] {
    admission_ = model_->admit();
    if (isSmall(request_)) return callInPlace(readRequest());
    onWorker([this] {
      decompress(request_, service_.options.maxBodyBytes);
      call(readRequest());
    });
  });
}

Inputs Inference::readRequest() {
  InferenceRequest parsed = parse(request_);
  request_.body = Buffer();
  format_ = std::move(parsed.format);
  timeout_ = std::min(timeout_, parsed.timeout.value_or(timeout_));
  priority_ = parsed.priority;
  const std::vector<NamedTensor>& tensors = parsed.inputs.tensors;
  if (model_->batching() && !tensors.empty() && !tensors[0].shape.empty()) {
    rows_ = static_cast<std::size_t>(tensors[0].shape[0]);
  }
  reserve(bytesIn(tensors) + parsed.valueBytes);
  return std::move(parsed.inputs);
}

/// A few bytes can ask for a million empty lists, which are left to a worker.
void Inference::callInPlace(Inputs inputs) {
  std::size_t lists = 0;
  for (const NamedTensor& input : inputs.tensors) lists += listsIn(input.shape);
  if (lists <= kMaxListsMadeInPlace) return call(std::move(inputs));
  onWorker([this, inputs = std::move(inputs)] { call(inputs); });
}

CallOptions Inference::callOptions() const {
  return {.deadline = start_ + fromSeconds(timeout_),
          .priority = priority_,
          .cancellation = request_.cancellation};
}

void Inference::call(Inputs inputs) {
  Call bound = model_->bind(std::move(inputs), [this](std::size_t bytes) { reserve(bytes); });
  warning_ = std::move(bound.warning);
  called_ = Clock::now();
  if (mode_ == Mode::Items) {
    stream_ = model_->stream(std::move(bound), callOptions());
    return askForItem();
  }
  CallOptions options = callOptions();
  options.times = std::shared_ptr<CallTimes>(shared_from_this(), &times_);
  model_->infer(std::move(bound), options,
                [self = shared_from_this()](Outputs outputs, const std::exception_ptr& error) {
                  self->guarded([&] {
                    if (error) std::rethrow_exception(error);
                    self->receive(std::move(outputs));
                  });
                });
}

void Inference::reserveResponse(std::size_t bytes) {
  if (bytes > Response::kMaxUncountedBytes) request_.responseShare.growTo(bytes);
}

Response Inference::counted(Response response) {
  reserveResponse(response.body.size());
  response.share = std::move(request_.responseShare);
  return response;
}

Response Inference::encode(Outputs outputs) {
  return counted(write(chooseOutputs(std::move(outputs), format_, model_->outputs())));
}

Response Inference::compressed(Response response) const {
  if (response.body.size() >= kMinBytesCompressed) {
    if (const auto coding = chooseCoding(request_.acceptEncoding)) compress(response, *coding);
  }
  return response;
}

void Inference::receive(Outputs outputs) {
  std::size_t elements = 0;
  for (const NamedTensor& output : outputs) elements += output.count();
  if (elements <= kMaxElementsWrittenInPlace) return succeed(encode(std::move(outputs)));
  reserveResponse(bytesIn(outputs));
  // The interpreter's next call may overwrite the model's buffers, which the outputs may alias.
  for (NamedTensor& output : outputs) output.tensor = output.tensor.clone();
  onWorker([this, outputs = std::move(outputs)] { succeed(encode(outputs)); });
}

void Inference::askForItem() {
  stream_->nextAsync([self = shared_from_this()](const std::optional<Value>& value,
                                                 const std::exception_ptr& error) {
    loggingExceptions([&] { self->receiveItem(value, error); })();
  });
}

void Inference::receiveItem(const std::optional<Value>& value, const std::exception_ptr& error) {
  Item item;
  try {
    if (error) std::rethrow_exception(error);
    if (value) item.response = encode(model_->outputsOfItem(*value));
  } catch (const std::exception& cause) {
    item.failure = describeFailure(cause);
  }
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(isSending_, true)) {
      waiting_ = std::move(item);
      return;
    }
  }
  deliver(std::move(item));
}

void Inference::deliver(Item item) {
  if (item.failure) return fail(std::move(*item.failure));
  if (!item.response) return guarded([this] { succeed(counted(writeEnd())); });
  item.response->next = [self = shared_from_this()] { self->noteItemSent(); };
  send(std::move(*item.response));
  askForItem();
}

void Inference::noteItemSent() {
  std::optional<Item> item;
  {
    const std::lock_guard lock(mutex_);
    item.swap(waiting_);
    isSending_ = item.has_value();
  }
  if (item) deliver(std::move(*item));
}

void Inference::succeed(Response response) {
  finish(nullptr);
  send(std::move(response));
}

void Inference::fail(Failure failure) {
  // If it was the response that could not be sent, no other can be.
  if (isFinished_) return;
  if (failure.kind == ErrorKind::DeadlineExceeded) {
    const char* limit = timeout_ < model_->requestTimeout() ? "its timeout" : "--request-timeout";
    failure.message = "the request took more than " + secondsText(timeout_) + " (" + limit +
                      "): " + failure.message;
  }
  finish(&failure);
  sendFailure(failure);
}

void Inference::finish(const Failure* failure) {
  isFinished_ = true;
  const Status status = failure != nullptr ? statusOf(failure->kind) : Status::Ok;
  const Clock::time_point now = Clock::now();
  const double seconds = toSeconds(now - start_);
  log(levelFor(status), "inference",
      {{"model", model_->name()},
       {"version", model_->files().version},
       {"id", format_.id ? std::string_view(*format_.id) : std::string_view()},
       {"request_id", request_.ids.request},
       {"trace_id", request_.ids.traceId()},
       {"status", static_cast<std::int64_t>(status)},
       {"seconds", seconds},
       {"error", failure != nullptr ? std::string_view(failure->message) : std::string_view()},
       {"traceback",
        failure != nullptr ? std::string_view(failure->traceback) : std::string_view()}});
  model_->metrics().observeRequest(static_cast<int>(status), seconds);
  if (times_.ran) model_->callMetrics().observe(toSeconds(times_.queued), toSeconds(*times_.ran));

  Statistics& statistics = model_->statistics();
  statistics.lastInference = millisecondsSince1970();
  (failure != nullptr ? statistics.failures : statistics.successes).add(now - start_);
  if (failure == nullptr) {
    // A stream has no times of its own, so all of it counts as running.
    const Clock::duration ran = times_.ran.value_or(now - called_);
    statistics.inferences += rows_;
    if (stream_ || !model_->batching()) ++statistics.executions;
    statistics.parsing.add(called_ - start_);
    statistics.queued.add(times_.queued);
    statistics.running.add(ran);
    statistics.writing.add(std::max(now - called_ - times_.queued - ran, Clock::duration()));
  }
  // Before the reply, so that the client's next request finds room in the queue and the budget.
  admission_.reset();
  request_.share.release();
  request_.responseShare.release();
}

}  // namespace pyplex::server
