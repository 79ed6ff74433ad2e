// Streams. Every step runs on the interpreter's own thread, because a generator that yields inside
// `with torch.inference_mode()` must leave that block on the thread where it entered it.

#include <pyplex/replicated_obj.h>

#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/job.h"
#include "runtime/message.h"
#include "runtime/object_ref.h"
#include "runtime/replica_set.h"

namespace pyplex {
namespace detail {

struct StreamState {
  StreamState(Value started, const CallOptions& callOptions)
      : iterator(std::move(started)), options(callOptions) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  ~StreamState() {
    try {
      instance().post([closing = iterator] { close(closing); });
    } catch (const std::bad_alloc&) {
      // Python closes the generator when it frees it.
      return;
    }
  }

  Instance& instance() const { return Access::ref(iterator)->instance(); }

  static void close(const Value& iterator) noexcept {
    Instance& instance = Access::ref(iterator)->instance();
    try {
      const Guest guest(instance);
      instance.run(guest.hold(), {.method = "close_iterator"}, Message(instance).add(iterator));
    } catch (const std::exception&) {
      // Nobody is left to tell: the stream has been dropped.
      return;
    }
  }

  Value iterator;
  CallOptions options;
};

}  // namespace detail

using detail::Job;

namespace {

/// Calls one of _pyplex.operations, which runs the model's code, on `argument`.
Value step(InterpreterSession& session, detail::Operation operation, const Value& argument,
           const CallOptions& options, PyplexInterruptTarget* target) {
  const detail::Hold& hold = detail::holdOf(session);
  operation.withoutGradients = !options.recordGradients;
  operation.interruptTarget = target;
  return hold.instance().run(hold, operation, detail::Message(hold.instance()).add(argument));
}

}  // namespace

ResultStream ReplicatedObj::stream(const Args& args, const Kwargs& kwargs,
                                   const CallOptions& options) const {
  const auto work = [self = *this, args, kwargs, options](InterpreterSession& session,
                                                          PyplexInterruptTarget* target) {
    const Value iterable =
        self.replicas_->call(detail::holdOf(session),
                             {self.method_, options.recordGradients, true, target}, args, kwargs);
    return step(session, {.method = "iterate", .wantObject = true}, iterable, options, target);
  };
  detail::Core& core = detail::Access::replicas(*this).core();
  return ResultStream(std::make_unique<detail::StreamState>(
      Job::start(core, nullptr, work, options.deadline)->wait(), options));
}

ResultStream::ResultStream(std::unique_ptr<detail::StreamState> state) noexcept
    : state_(std::move(state)) {}
ResultStream::ResultStream(ResultStream&& other) noexcept = default;
ResultStream& ResultStream::operator=(ResultStream&& other) noexcept = default;
ResultStream::~ResultStream() = default;

std::optional<Value> ResultStream::next() {
  // The stream is over unless this step gives an item.
  std::unique_ptr<detail::StreamState> state = std::move(state_);
  if (!state) return std::nullopt;
  const auto work = [iterator = state->iterator, options = state->options](
                        InterpreterSession& session, PyplexInterruptTarget* target) {
    return step(session, {.method = "next_item"}, iterator, options, target);
  };
  detail::Instance& instance = state->instance();
  const Value item = Job::start(instance.core(), &instance, work, state->options.deadline)->wait();
  if (item.size() == 0) return std::nullopt;
  state_ = std::move(state);
  return item.toList().front();
}

}  // namespace pyplex
