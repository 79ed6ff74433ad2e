#include "server/kserve/infer.h"

#include <algorithm>

#include "server/http/compression.h"
#include "server/kserve/response.h"
#include "server/kserve/status.h"
#include "server/seconds.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

// Work up to these sizes takes a fraction of a millisecond, so it is done in place: on the network
// thread or the interpreter's, with no hop to a worker.
constexpr std::size_t kMaxBytesParsedInPlace = 65536;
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

/// One request, from its body to its reply. One thread at a time works on it.
class InferRequest : public std::enable_shared_from_this<InferRequest> {
 public:
  InferRequest(std::shared_ptr<Model> model, Request request, Reply reply, base::TaskQueue& workers)
      : model_(std::move(model)),
        request_(std::move(request)),
        reply_(std::move(reply)),
        workers_(workers) {}

  void start(std::size_t maxBodyBytes) {
    guarded([&] {
      admission_ = model_->admit();
      if (request_.contentEncoding.empty() && request_.body.size() <= kMaxBytesParsedInPlace) {
        return inferInPlace(parse());
      }
      onWorker([this, maxBodyBytes] {
        decompress(request_, maxBodyBytes);
        infer(parse());
      });
    });
  }

 private:
  template <typename Step>
  void guarded(Step step) {
    try {
      step();
    } catch (const std::exception& error) {
      fail(describeFailure(error));
    }
  }

  template <typename Step>
  void onWorker(Step step) {
    workers_.post(loggingExceptions(
        [self = shared_from_this(), step = std::move(step)] { self->guarded(step); }));
  }

  std::vector<NamedTensor> parse() {
    InferenceRequest parsed = parseInferenceRequest(request_.body, request_.jsonLength);
    request_.body = Buffer();
    format_ = std::move(parsed.format);
    timeout_ = std::min(timeout_, parsed.timeout.value_or(timeout_));
    priority_ = parsed.priority;
    reserve(bytesIn(parsed.inputs));
    return std::move(parsed.inputs);
  }

  void reserve(std::size_t bytes) { request_.share.growTo(inputBytes_ += bytes); }

  void reserveResponse(std::size_t bytes) {
    if (bytes > Response::kMaxUncountedBytes) request_.responseShare.growTo(bytes);
  }

  /// A few bytes can ask for a million empty lists, which are left to a worker.
  void inferInPlace(std::vector<NamedTensor> inputs) {
    std::size_t lists = 0;
    for (const NamedTensor& input : inputs) lists += listsIn(input.shape);
    if (lists <= kMaxListsMadeInPlace) return infer(std::move(inputs));
    onWorker([this, inputs = std::move(inputs)] { infer(inputs); });
  }

  void infer(std::vector<NamedTensor> inputs) {
    model_->infer(
        std::move(inputs), [this](std::size_t bytes) { reserve(bytes); },
        {.deadline = start_ + fromSeconds(timeout_),
         .priority = priority_,
         .cancellation = request_.cancellation,
         .times = std::shared_ptr<CallTimes>(shared_from_this(), &times_)},
        [self = shared_from_this()](Outputs outputs, const std::exception_ptr& error) {
          self->guarded([&] {
            if (error) std::rethrow_exception(error);
            self->receive(std::move(outputs));
          });
        });
  }

  void receive(Outputs outputs) {
    std::size_t elements = 0;
    for (const NamedTensor& output : outputs) elements += output.count();
    if (elements <= kMaxElementsWrittenInPlace) return write(outputs);
    reserveResponse(bytesIn(outputs));
    // The interpreter's next call may overwrite the model's buffers, which the outputs may alias.
    for (NamedTensor& output : outputs) output.tensor = output.tensor.clone();
    onWorker([this, outputs = std::move(outputs)] { write(outputs); });
  }

  void write(const Outputs& outputs) {
    Response response =
        writeInferenceResponse(model_->name(), model_->files().version, format_, outputs);
    if (response.body.size() >= kMinBytesCompressed) {
      if (const auto coding = chooseCoding(request_.acceptEncoding)) compress(response, *coding);
    }
    reserveResponse(response.body.size());
    response.share = std::move(request_.responseShare);
    finish(std::move(response), LogLevel::Debug, {}, {});
  }

  void fail(Failure failure) {
    if (failure.kind == ErrorKind::DeadlineExceeded) {
      const char* limit = timeout_ < model_->requestTimeout() ? "its timeout" : "--request-timeout";
      failure.message = "the request took more than " + secondsText(timeout_) + " (" + limit +
                        "): " + failure.message;
    }
    Response response = errorResponse(failure);
    // Under overload, a line for each refusal would only add to the load.
    const LogLevel level = response.status == Status::Unavailable    ? LogLevel::Debug
                           : response.status < Status::InternalError ? LogLevel::Info
                                                                     : LogLevel::Error;
    finish(std::move(response), level, failure.message, failure.traceback);
  }

  void finish(Response response, LogLevel level, std::string_view error,
              std::string_view traceback) {
    const double seconds = secondsSince(start_);
    log(level, "inference",
        {{"model", model_->name()},
         {"version", model_->files().version},
         {"id", format_.id ? std::string_view(*format_.id) : std::string_view()},
         {"request_id", request_.ids.request},
         {"trace_id", request_.ids.traceId()},
         {"status", static_cast<std::int64_t>(response.status)},
         {"seconds", seconds},
         {"error", error},
         {"traceback", traceback}});
    model_->metrics().observeRequest(static_cast<int>(response.status), seconds);
    if (times_.ran) model_->callMetrics().observe(toSeconds(times_.queued), toSeconds(*times_.ran));
    // Before the reply, so that the client's next request finds room in the queue and the budget.
    admission_.reset();
    request_.share.release();
    request_.responseShare.release();
    reply_(std::move(response));
  }

  const Clock::time_point start_ = Clock::now();
  const std::shared_ptr<Model> model_;
  Request request_;
  const Reply reply_;
  base::TaskQueue& workers_;
  InterpreterPool::Admission admission_;
  double timeout_ = model_->requestTimeout();
  int priority_ = 0;
  CallTimes times_;
  ResponseFormat format_;
  std::size_t inputBytes_ = 0;
};

}  // namespace

void serveInference(std::shared_ptr<Model> model, Request request, Reply reply,
                    base::TaskQueue& workers, std::size_t maxBodyBytes) {
  std::make_shared<InferRequest>(std::move(model), std::move(request), std::move(reply), workers)
      ->start(maxBodyBytes);
}

}  // namespace pyplex::server
