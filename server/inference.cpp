#include "server/inference.h"

#include "server/failure.h"
#include "server/http/compression.h"
#include "server/protocol/response.h"
#include "server/support/log.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

// Each is a fraction of a millisecond's work.
constexpr std::size_t kMostBytesParsedInPlace = 65536;
constexpr std::size_t kMostListsMadeInPlace = 4096;
constexpr std::size_t kMostElementsWrittenInPlace = 2048;
/// A smaller response gains less time on the network than compressing it takes.
constexpr std::size_t kLeastBytesCompressed = 16384;

/// Two bytes of JSON can become eight in a tensor.
std::size_t bytesIn(const std::vector<NamedTensor>& inputs) {
  std::size_t bytes = 0;
  for (const NamedTensor& input : inputs) {
    bytes += input.tensor.nbytes();
    for (const std::string& string : input.strings) bytes += string.size();
  }
  return bytes;
}

class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(std::shared_ptr<Model> model, Request request, Reply reply, Workers& workers)
      : model_(std::move(model)),
        request_(std::move(request)),
        reply_(std::move(reply)),
        workers_(workers) {}

  void start(std::size_t maxBodyBytes) {
    guarded([&] {
      admission_ = model_->environment().admit();
      if (request_.contentEncoding.empty() && request_.body.size() <= kMostBytesParsedInPlace) {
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
    workers_.post([self = shared_from_this(), step = std::move(step)] { self->guarded(step); });
  }

  std::vector<NamedTensor> parse() {
    InferenceRequest parsed = parseInferenceRequest(request_.body, request_.jsonLength);
    request_.body = Buffer();
    format_ = std::move(parsed.format);
    reserve(bytesIn(parsed.inputs));
    return std::move(parsed.inputs);
  }

  void reserve(std::size_t bytes) { request_.share.growTo(inputBytes_ += bytes); }

  /// A few bytes can ask for a million empty lists, which are left to a worker.
  void inferInPlace(std::vector<NamedTensor> inputs) {
    std::size_t lists = 0;
    for (const NamedTensor& input : inputs) lists += listsIn(input.shape);
    if (lists <= kMostListsMadeInPlace) return infer(std::move(inputs));
    onWorker([this, inputs = std::move(inputs)] { infer(inputs); });
  }

  void infer(std::vector<NamedTensor> inputs) {
    model_->infer(
        std::move(inputs), [this](std::size_t bytes) { reserve(bytes); },
        start_ + fromSeconds(model_->requestTimeout()),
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
    if (elements <= kMostElementsWrittenInPlace) return write(outputs);
    // The interpreter's next call may write to what these alias.
    for (NamedTensor& output : outputs) output.tensor = output.tensor.clone();
    onWorker([this, outputs = std::move(outputs)] { write(outputs); });
  }

  void write(const Outputs& outputs) {
    Response response =
        writeInferenceResponse(model_->name(), model_->files().version, format_, outputs);
    if (response.body.size() >= kLeastBytesCompressed) {
      if (const auto coding = chooseCoding(request_.acceptEncoding)) compress(response, *coding);
    }
    finish(std::move(response), LogLevel::Debug, {}, {});
  }

  void fail(Failure failure) {
    if (failure.status == Status::GatewayTimeout) {
      failure.message = "the request took more than " + secondsText(model_->requestTimeout()) +
                        " (--request-timeout): " + failure.message;
    }
    Response response = errorResponse(failure.status, failure.message);
    // Under overload, a line for each refusal would only add to the load.
    const LogLevel level = failure.status == Status::Unavailable    ? LogLevel::Debug
                           : failure.status < Status::InternalError ? LogLevel::Info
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
         {"status", static_cast<std::int64_t>(response.status)},
         {"seconds", seconds},
         {"error", error},
         {"traceback", traceback}});
    model_->metrics().observeRequest(response.status, seconds);
    // First, so that the client's next request finds the place free.
    admission_.reset();
    request_.share.release();
    reply_(std::move(response));
  }

  const Clock::time_point start_ = Clock::now();
  const std::shared_ptr<Model> model_;
  Request request_;
  const Reply reply_;
  Workers& workers_;
  Environment::Admission admission_;
  ResponseFormat format_;
  std::size_t inputBytes_ = 0;
};

}  // namespace

void serveInference(std::shared_ptr<Model> model, Request request, Reply reply, Workers& workers,
                    std::size_t maxBodyBytes) {
  std::make_shared<Exchange>(std::move(model), std::move(request), std::move(reply), workers)
      ->start(maxBodyBytes);
}

}  // namespace pyplex::server
