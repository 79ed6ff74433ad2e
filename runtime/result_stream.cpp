// Streams. Each has a thread of its own, because torch keeps its modes for each thread: a generator
// that yields inside `with torch.autocast(...)` would otherwise change the calls that run between
// its items.

#include <pyplex/errors.h>
#include <pyplex/replicated_obj.h>

#include <system_error>
#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/cpus.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/job.h"
#include "runtime/message.h"
#include "runtime/object_ref.h"
#include "runtime/replica_set.h"

namespace pyplex {

using detail::Job;
using detail::Message;

namespace {

detail::Instance& instanceOf(const Value& object) {
  return detail::Access::ref(object)->instance();
}

void closeIterator(const Value& iterator) noexcept {
  detail::Instance& instance = instanceOf(iterator);
  try {
    const detail::Guest guest(instance);
    instance.run(guest.hold(), {.method = "close_iterator"}, Message(instance).add(iterator));
  } catch (const std::exception&) {
    // Nobody is left to tell: the stream has been dropped.
    return;
  }
}

}  // namespace

struct detail::StreamState {
  explicit StreamState(Job::Deadline streamDeadline) : deadline(streamDeadline) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  ~StreamState() {
    try {
      if (iterator.isObject()) thread.queue()->post([last = iterator] { closeIterator(last); });
    } catch (const std::bad_alloc&) {
      // Python closes the generator when it frees it.
      return;
    }
  }

  TaskThread thread;
  Job::Deadline deadline;
  Value iterator;
};

ResultStream ReplicatedObj::stream(const Args& args, const Kwargs& kwargs,
                                   const CallOptions& options) const {
  const auto work = [self = *this, args, kwargs, gradients = options.recordGradients](
                        InterpreterSession& session, PyplexInterruptTarget* target) {
    detail::Hold& hold = detail::holdOf(session);
    detail::Instance& instance = hold.instance();
    const auto& cpuSets = instance.core().options().cpuSets;
    if (!cpuSets.empty()) detail::pinThisThread(cpuSets[instance.index() % cpuSets.size()]);
    const Value iterable =
        self.replicas_->call(hold, {self.method_, gradients, true, target}, args, kwargs);
    return instance.run(hold, {.method = "iterate", .wantObject = true, .interruptTarget = target},
                        Message(instance).add(iterable).add(gradients));
  };
  detail::Core& core = detail::Access::replicas(*this).core();
  std::unique_ptr<detail::StreamState> state;
  try {
    state = std::make_unique<detail::StreamState>(options.deadline);
  } catch (const std::system_error& error) {
    throw Error(std::string("cannot start a thread for the stream: ") + error.what());
  }
  state->iterator = Job::start(core, nullptr, work, state->deadline, state->thread.queue())->wait();
  return ResultStream(std::move(state));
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
  const auto work = [iterator = state->iterator](InterpreterSession& session,
                                                 PyplexInterruptTarget* target) {
    const detail::Hold& hold = detail::holdOf(session);
    return hold.instance().run(hold, {.method = "next_item", .interruptTarget = target},
                               Message(hold.instance()).add(iterator));
  };
  detail::Instance& instance = instanceOf(state->iterator);
  const Value item =
      Job::start(instance.core(), &instance, work, state->deadline, state->thread.queue())->wait();
  if (item.size() == 0) return std::nullopt;
  state_ = std::move(state);
  return item.toList().front();
}

}  // namespace pyplex
