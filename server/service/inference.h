// One inference request, from its body to its response, whichever protocol brought it.
//
// This class has what the protocols share: the place in the queue, the budgets, the deadline, the
// log and the metrics. A protocol derives from it, and only reads, writes and sends.
//
// A small request is parsed on the network thread and answered from the interpreter's, with no
// further hand-over. Whatever would hold up either thread goes to a worker.
//
// A stream works one item ahead: the generator makes its next item while the last one is being
// sent, and then rests, holding no interpreter, until that one has gone.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/service/service.h"

namespace pyplex::server {

class Inference : public std::enable_shared_from_this<Inference> {
 public:
  /// What to do with the model's result.
  enum class Mode : bool { Whole, Items };

  Inference(const Service& service, std::shared_ptr<Model> model, Request request, Mode mode);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  /// Closes the generator, if the client has left in the middle of a stream.
  virtual ~Inference();

  /// Returns at once. Any failure goes to sendFailure.
  void start();

 protected:
  virtual InferenceRequest parse(const Request& request) = 0;
  /// Calls the model. An override may do something else first.
  virtual void call(Inputs inputs);
  /// Encodes the whole result, or one item.
  virtual Response write(const Outputs& outputs) = 0;
  /// Encodes what follows the last item.
  virtual Response writeEnd() { return {}; }
  /// An item has `next`, which must be called once it is sent, or dropped if the client has gone.
  virtual void send(Response response) = 0;
  /// Nothing follows it.
  virtual void sendFailure(const Failure& failure) = 0;

  /// Runs a step, and ends the request if that throws.
  template <typename Step>
  void guarded(Step step) {
    try {
      step();
    } catch (const std::exception& error) {
      fail(describeFailure(error));
    }
  }

  const Service& service() const noexcept { return service_; }
  Model& model() const noexcept { return *model_; }
  Mode mode() const noexcept { return mode_; }
  const ResponseFormat& format() const noexcept { return format_; }
  Origin origin() const noexcept { return {model_->name(), model_->files().version, warning_}; }
  CallOptions callOptions() const;
  /// Compresses a large body, if the request allows that.
  Response compressed(Response response) const;

 private:
  /// What one step of a stream has given: an item, a failure, or neither at the end.
  struct Item {
    std::optional<Response> response{};
    std::optional<Failure> failure{};
  };

  template <typename Step>
  void onWorker(Step step);
  Inputs readRequest();
  void callInPlace(Inputs inputs);
  void reserve(std::size_t bytes) { request_.share.growTo(inputBytes_ += bytes); }
  void reserveResponse(std::size_t bytes);
  Response counted(Response response);
  Response encode(Outputs outputs);
  void receive(Outputs outputs);

  void askForItem();
  void receiveItem(const std::optional<Value>& value, const std::exception_ptr& error);
  void deliver(Item item);
  void noteItemSent();

  void succeed(Response response);
  void fail(Failure failure);
  /// Writes the log and the metrics, and gives up the place in the queue. Null is a success.
  void finish(const Failure* failure);

  const Clock::time_point start_ = Clock::now();
  const Service& service_;
  const std::shared_ptr<Model> model_;
  const Mode mode_;
  Request request_;
  InterpreterPool::Admission admission_;
  double timeout_ = model_->requestTimeout();
  int priority_ = 0;
  ResponseFormat format_;
  std::string warning_;
  std::size_t inputBytes_ = 0;
  std::size_t rows_ = 1;
  CallTimes times_;
  Clock::time_point called_ = start_;
  bool isFinished_ = false;

  std::optional<ResultStream> stream_;
  /// Guards isSending_ and waiting_.
  std::mutex mutex_;
  bool isSending_ = false;
  /// The item that was ready before the one ahead of it had gone.
  std::optional<Item> waiting_;
};

}  // namespace pyplex::server
