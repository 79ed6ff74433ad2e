// Streams. Each has a thread of its own, because torch keeps its modes for each thread: a generator
// that yields inside `with torch.autocast(...)` would otherwise change the calls that run between
// its items.

#include <pyplex/errors.h>
#include <pyplex/replicated_obj.h>

#include <utility>

#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex {

struct detail::StreamState {
  explicit StreamState(Deadline streamDeadline)
      : thread(explainingThreadFailure([] { return std::make_shared<base::TaskThreads>(); })),
        deadline(streamDeadline) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  /// Closing runs the generator's `finally` blocks, so it takes its turn like any call. If that
  /// fails, Python closes the generator when it frees it.
  ~StreamState() {
    if (!iterator) return;
    catchAll([this] {
      ScheduledCall::submit(
          Worker::of(iterator).scheduler(), step("close_iterator", std::nullopt),
          [](const Value&, const std::exception_ptr&) {}, ScheduledCall::Callback::Ours);
    });
  }

  /// A call of a function of _pyplex.operations on the iterator.
  CallRequest step(std::string_view function, Deadline until) const {
    const auto work = [function, argument = Value(iterator)](ThreadLease& lease,
                                                             PyplexInterruptTarget* target) {
      return lease.run({.method = function, .interruptTarget = target},
                       ArgumentEncoder(lease.worker()).add(argument));
    };
    return {.work = work, .deadline = until, .worker = &Worker::of(iterator), .thread = thread};
  }

  const std::shared_ptr<base::TaskThreads> thread;
  const Deadline deadline;
  Obj iterator;
};

ResultStream ReplicatedObj::stream(const Args& args, const Kwargs& kwargs,
                                   const CallOptions& options) const {
  using namespace detail;
  const auto work = [method = method_, args, kwargs, gradients = options.recordGradients](
                        ReplicaSet& replicas, ThreadLease& lease, PyplexInterruptTarget* target) {
    lease.worker().pinThisThread();
    const Value iterable = replicas.call(lease, {method, gradients, true, target}, args, kwargs);
    return lease.run({.method = "iterate", .wantObject = true, .interruptTarget = target},
                     ArgumentEncoder(lease.worker()).add(iterable).add(gradients));
  };
  CallRequest request = ReplicaSet::request(*this, work, options.deadline);
  replicas_->scheduler().host().requireNoFork();
  auto state = std::make_unique<StreamState>(options.deadline);
  request.thread = state->thread;
  state->iterator =
      ScheduledCall::start(replicas_->scheduler(), std::move(request))->wait().toObj();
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
  const Value item = detail::ScheduledCall::start(detail::Worker::of(state->iterator).scheduler(),
                                                  state->step("next_item", state->deadline))
                         ->wait();
  if (item.size() == 0) {
    // next_item has closed it.
    state->iterator = {};
    return std::nullopt;
  }
  state_ = std::move(state);
  return item.toList().front();
}

}  // namespace pyplex
