#include "server/kserve/infer.h"

#include "server/http/status.h"
#include "server/kserve/request.h"
#include "server/kserve/response.h"
#include "server/service/inference.h"

namespace pyplex::server {
namespace {

using Mode = Inference::Mode;

class HttpInference : public Inference {
 public:
  HttpInference(const Service& service, std::shared_ptr<Model> model, Request request, Mode mode,
                Reply reply)
      : Inference(service, std::move(model), std::move(request), mode), reply_(std::move(reply)) {}

 protected:
  void send(Response response) override { reply_(std::move(response)); }
  void sendFailure(const Failure& failure) override { reply_(errorResponse(failure)); }

 private:
  const Reply reply_;
};

class TensorInference final : public HttpInference {
 public:
  using HttpInference::HttpInference;

 private:
  InferenceRequest parse(const Request& request) override {
    return request.jsonLength == 0 ? parseRawRequest(request.body, model().inputs())
                                   : parseInferenceRequest(request.body, request.jsonLength);
  }

  Response write(const Outputs& outputs) override {
    return compressed(writeInferenceResponse(origin(), format(), outputs));
  }
};

/// One JSON object, for which a generator's items are joined.
class Generation final : public HttpInference {
 public:
  using HttpInference::HttpInference;

 private:
  InferenceRequest parse(const Request& request) override {
    return parseGenerateRequest(request.body.view(), model().inputs());
  }

  Response write(const Outputs& outputs) override {
    if (mode() == Mode::Whole) return whole(outputs);
    joined_.add(outputs, service().options.maxBodyBytes);
    return {};
  }

  Response writeEnd() override { return whole(joined_.take()); }

  Response whole(const Outputs& outputs) const {
    return compressed({Status::Ok, writeGenerateResponse(origin(), format(), outputs)});
  }

  void send(Response response) override {
    response.next ? response.next() : HttpInference::send(std::move(response));
  }

  JoinedItems joined_;
};

/// A server-sent event for each item. The head waits for the first, so that a failure before it
/// has a status of its own.
class EventStream final : public HttpInference {
 public:
  using HttpInference::HttpInference;

 private:
  /// JSON has no line ends of its own, so a model's text cannot end the event or begin another.
  static Response event(const std::string& json) { return {Status::Ok, "data: " + json + "\n\n"}; }

  InferenceRequest parse(const Request& request) override {
    return parseGenerateRequest(request.body.view(), model().inputs());
  }

  Response write(const Outputs& outputs) override {
    return event(writeGenerateResponse(origin(), format(), outputs));
  }

  void send(Response response) override {
    if (!std::exchange(hasBegun_, true)) {
      response.contentType = "text/event-stream; charset=utf-8";
      response.addHeader("Cache-Control", "no-cache");
      // Otherwise nginx would collect the events.
      response.addHeader("X-Accel-Buffering", "no");
    }
    HttpInference::send(std::move(response));
  }

  void sendFailure(const Failure& failure) override {
    hasBegun_ ? send(event(errorResponse(failure).body)) : HttpInference::sendFailure(failure);
  }

  bool hasBegun_ = false;
};

template <typename Kind>
void startAs(Mode mode, const Service& service, std::shared_ptr<Model> model, Request request,
             Reply reply) {
  std::make_shared<Kind>(service, std::move(model), std::move(request), mode, std::move(reply))
      ->start();
}

}  // namespace

void serveInference(const Service& service, std::shared_ptr<Model> model, Request request,
                    Reply reply) {
  startAs<TensorInference>(Mode::Whole, service, std::move(model), std::move(request),
                           std::move(reply));
}

void serveGeneration(const Service& service, std::shared_ptr<Model> model, Request request,
                     Reply reply) {
  const Mode mode = model->yields() ? Mode::Items : Mode::Whole;
  startAs<Generation>(mode, service, std::move(model), std::move(request), std::move(reply));
}

void serveEvents(const Service& service, std::shared_ptr<Model> model, Request request,
                 Reply reply) {
  // Any function may turn out to return an iterator, unless it is one that takes batches.
  const Mode mode = model->yields() || !model->batching() ? Mode::Items : Mode::Whole;
  startAs<EventStream>(mode, service, std::move(model), std::move(request), std::move(reply));
}

}  // namespace pyplex::server
