// Streams. Each has a thread of its own, because torch keeps its modes for each thread: a generator
// that yields inside `with torch.autocast(...)` would otherwise change the calls that run between
// its items. Each step is a call in the model's lane, and all of them share one InterruptFlag.

#include <pyplex/errors.h>
#include <pyplex/replicated_obj.h>

#include <mutex>
#include <utility>

#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex::detail {

/// Its reader calls it, and so does the step that is under way.
class StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  /// Throws QueueFull and StartError.
  StreamState(ReplicatedObj model, Args args, Kwargs kwargs, const CallOptions& options);
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState() { close(); }

  void open() { ScheduledCall::start(*scheduler_, *nextStep(false))->wait(); }
  std::optional<Value> next();
  void nextAsync(ItemCallback done);
  /// Ends the stream, and any step that is under way.
  void close() noexcept;

 private:
  /// The interpreter's objects.
  struct Source {
    Obj replica;
    Obj iterator;
    std::uint64_t model = 0;
    /// Each step runs there, so never beside another call of the same replica.
    Seat* seat = nullptr;
  };

  /// Empty if the stream is over. The step's result is a tuple, with the item if there is one.
  std::optional<CallRequest> nextStep(bool readsItem);
  CallRequest openingStep(bool readsItem);
  /// Returns false if the stream has been closed.
  bool adopt(const Source& source);
  /// Ends the stream unless the step gave an item.
  std::optional<Value> endStep(const Value& result, bool hasFailed) noexcept;
  static Value runOn(const Source& source, std::string_view function, ThreadLease& lease,
                     PyplexInterruptTarget* target);

  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<Lane> lane_;
  const std::string method_;
  const CallOptions options_;
  const std::shared_ptr<InterruptFlag> interrupt_ = std::make_shared<InterruptFlag>();
  /// Sets the flag at the deadline or on cancelling, even between steps.
  std::shared_ptr<ScheduledCall> lifetime_;

  /// Guards the rest.
  std::mutex mutex_;
  /// What the first step uses up.
  struct Opening {
    ReplicatedObj model;
    Args args;
    Kwargs kwargs;
  } opening_;
  Source source_;
  std::shared_ptr<base::TaskThreads> thread_;
  enum class Stage : std::uint8_t { Idle, Stepping, Exhausted, Closed } stage_ = Stage::Idle;
  std::weak_ptr<ScheduledCall> step_;
};

StreamState::StreamState(ReplicatedObj model, Args args, Kwargs kwargs, const CallOptions& options)
    : scheduler_(Access::replicas(model)->scheduler().shared_from_this()),
      lane_(Access::replicas(model)->lane()),
      method_(Access::method(model)),
      options_{options.deadline, options.recordGradients,
               options.priority, options.cancellation,
               nullptr,          options.streamsOnlyIterators},
      opening_{std::move(model), std::move(args), std::move(kwargs)} {
  scheduler_->host().requireNoFork();
  scheduler_->openStream();
  try {
    thread_ = explainingThreadFailure([] { return std::make_shared<base::TaskThreads>(); });
    lifetime_ = ScheduledCall::defer(*scheduler_,
                                     {.work = nullptr,
                                      .deadline = options.deadline,
                                      .cancellation = options.cancellation,
                                      .interrupt = interrupt_,
                                      .isCounted = false},
                                     nullptr);
  } catch (...) {
    scheduler_->closeStream();
    throw;
  }
  lane_->openStreams.fetch_add(1);
}

Value StreamState::runOn(const Source& source, std::string_view function, ThreadLease& lease,
                         PyplexInterruptTarget* target) {
  const Value iterator = source.iterator;
  return lease.run({.method = function, .interruptTarget = target, .model = source.model},
                   ArgumentEncoder(lease.worker()).add(iterator));
}

CallRequest StreamState::openingStep(bool readsItem) {
  const ReplicatedObj model = std::move(opening_.model);
  auto work = [weak = weak_from_this(), method = method_, args = std::move(opening_.args),
               kwargs = std::move(opening_.kwargs), gradients = options_.recordGradients,
               onlyIterators = options_.streamsOnlyIterators,
               readsItem](ReplicaSet& replicas, ThreadLease& lease, PyplexInterruptTarget* target) {
    lease.worker().pinThisThread();
    Source source{replicas.replica(lease), {}, replicas.model(), &lease.seat()};
    const Value iterable = replicas.call(lease, {method, gradients, true, target}, args, kwargs);
    source.iterator =
        lease
            .run({.method = "iterate",
                  .wantObject = true,
                  .interruptTarget = target,
                  .model = source.model},
                 ArgumentEncoder(lease.worker()).add(iterable).add(gradients).add(onlyIterators))
            .toObj();
    if (const auto self = weak.lock(); !self || !self->adopt(source)) {
      return runOn(source, "close_iterator", lease, target);
    }
    return readsItem ? runOn(source, "next_item", lease, target) : Value();
  };
  CallRequest step = ReplicaSet::request(model, std::move(work), options_);
  step.opensStream = true;
  return step;
}

bool StreamState::adopt(const Source& source) {
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::Closed) return false;
  source_ = source;
  source.seat->openStreams.fetch_add(1);
  return true;
}

std::optional<CallRequest> StreamState::nextStep(bool readsItem) {
  scheduler_->host().requireNoFork();
  std::unique_lock lock(mutex_);
  if (stage_ == Stage::Stepping) {
    throw InvalidArgument("the stream is still working on the item that was asked for before");
  }
  if (stage_ != Stage::Idle) return std::nullopt;
  const Source source = source_;
  std::shared_ptr<base::TaskThreads> thread = thread_;
  lock.unlock();

  CallRequest step;
  if (source.iterator) {
    step.work = [source](ThreadLease& lease, PyplexInterruptTarget* target) {
      return runOn(source, "next_item", lease, target);
    };
    step.setOptions(lane_, options_);
    step.seat = source.seat;
    // Work has gone into it already, so it is never shed.
    step.finishBy.reset();
  } else {
    step = openingStep(readsItem);
  }
  step.thread = std::move(thread);
  step.interrupt = interrupt_;
  // No method has these names, so steps have run times of their own.
  step.kind = method_ + (step.opensStream ? " opening" : " item");
  lock.lock();
  if (readsItem) stage_ = Stage::Stepping;
  return step;
}

std::optional<Value> StreamState::endStep(const Value& result, bool hasFailed) noexcept {
  const bool hasItem = !hasFailed && result.size() != 0;
  {
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::Stepping) stage_ = hasItem || hasFailed ? Stage::Idle : Stage::Exhausted;
    step_.reset();
  }
  if (hasItem) return result[0];
  close();
  return std::nullopt;
}

std::optional<Value> StreamState::next() {
  std::optional<CallRequest> step = nextStep(true);
  if (!step) return std::nullopt;
  try {
    return endStep(ScheduledCall::start(*scheduler_, std::move(*step))->wait(), false);
  } catch (...) {
    endStep({}, true);
    throw;
  }
}

void StreamState::nextAsync(ItemCallback done) {
  std::optional<CallRequest> step = nextStep(true);
  if (!step) return done(std::nullopt, nullptr);
  const auto receive = [self = shared_from_this(), done = std::move(done)](
                           const Value& result, const std::exception_ptr& error) {
    done(self->endStep(result, error != nullptr), error);
  };
  std::shared_ptr<ScheduledCall> call;
  const std::exception_ptr error = catchAll([&] {
    call = ScheduledCall::submit(*scheduler_, std::move(*step), receive,
                                 ScheduledCall::Callback::Hosts);
  });
  if (error) return receive({}, error);
  const std::lock_guard lock(mutex_);
  if (!call->hasOutcome()) step_ = call;
}

void StreamState::close() noexcept {
  constexpr std::chrono::seconds kTimeToClose{5};
  if (scheduler_->host().inForkedChild()) return;
  std::unique_lock lock(mutex_);
  const Stage stage = std::exchange(stage_, Stage::Closed);
  if (stage == Stage::Closed) return;
  const Source source = std::exchange(source_, {});
  const std::shared_ptr<ScheduledCall> step = step_.lock();
  const std::shared_ptr<base::TaskThreads> thread = std::move(thread_);
  lock.unlock();

  scheduler_->closeStream();
  lane_->openStreams.fetch_sub(1);
  lifetime_->withdraw();
  if (source.iterator) source.seat->openStreams.fetch_sub(1);
  // At the end, next_item has closed the iterator.
  if (stage != Stage::Exhausted) interrupt_->set();
  if (step) step->expire(ScheduledCall::Reason::Cancelled);
  if (stage != Stage::Exhausted && source.iterator) {
    // Closing runs the generator's `finally` blocks, so it takes its turn like any call. If that
    // fails, Python closes the generator when it frees it.
    catchAll([&] {
      CallRequest closing{.work =
                              [source](ThreadLease& lease, PyplexInterruptTarget* target) {
                                return runOn(source, "close_iterator", lease, target);
                              },
                          .seat = source.seat,
                          .thread = thread,
                          .runLimit = kTimeToClose,
                          .isCounted = false};
      ScheduledCall::submit(
          *scheduler_, std::move(closing), [](const Value&, const std::exception_ptr&) {},
          ScheduledCall::Callback::Ours);
    });
  }
}

}  // namespace pyplex::detail

namespace pyplex {

ResultStream ReplicatedObj::streamAsync(Args args, Kwargs kwargs,
                                        const CallOptions& options) const {
  return ResultStream(
      std::make_shared<detail::StreamState>(*this, std::move(args), std::move(kwargs), options));
}

ResultStream ReplicatedObj::stream(const Args& args, const Kwargs& kwargs,
                                   const CallOptions& options) const {
  ResultStream opened = streamAsync(args, kwargs, options);
  opened.state_->open();
  return opened;
}

ResultStream::ResultStream(std::shared_ptr<detail::StreamState> state) noexcept
    : state_(std::move(state)) {}
ResultStream::ResultStream(ResultStream&& other) noexcept = default;

ResultStream& ResultStream::operator=(ResultStream&& other) noexcept {
  ResultStream taken(std::move(other));
  state_.swap(taken.state_);
  return *this;
}

ResultStream::~ResultStream() {
  if (state_) state_->close();
}

std::optional<Value> ResultStream::next() { return state_ ? state_->next() : std::nullopt; }

void ResultStream::nextAsync(ItemCallback done) {
  if (!done) throw InvalidArgument("nextAsync's callback is empty");
  // The callback may drop this object.
  const std::shared_ptr<detail::StreamState> state = state_;
  state ? state->nextAsync(std::move(done)) : done(std::nullopt, nullptr);
}

}  // namespace pyplex
