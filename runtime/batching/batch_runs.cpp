// Running a batch, and what happens to its calls if it fails.

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "runtime/batching/batch_queue.h"
#include "runtime/replicas/replica_set.h"
#include "runtime/values/access.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

using Batchability = BatchabilityCheck::State;

template <typename Exception>
bool isA(const std::exception_ptr& error) noexcept try {
  if (error) std::rethrow_exception(error);
  return false;
} catch (const Exception&) {
  return true;
} catch (...) {
  return false;
}

}  // namespace

Deadline BatchQueue::earliestDeadline(const Members& members) noexcept {
  Deadline earliest;
  for (const Member& member : members) {
    const Deadline& own = member.options.deadline;
    if (own && (!earliest || own < earliest)) earliest = own;
  }
  return earliest;
}

void BatchQueue::launch(const BatchPtr& batch) noexcept {
  const std::exception_ptr error = catchAll([&] {
    Members dropped;
    std::unique_lock lock(mutex_);
    if (batch->stage != Batch::Stage::Filling || batch->members.empty()) return;
    batch->stage = Batch::Stage::Queued;
    const base::Timer::Ticket ticket = batch->ticket;
    CallRequest request = requestFor(batch);
    lock.unlock();
    const auto call = ScheduledCall::submit(
        scheduler_, std::move(request),
        [self = shared_from_this(), batch](Value result, std::exception_ptr failure) {
          self->finish(batch, std::move(result), std::move(failure));
        },
        ScheduledCall::Callback::Hosts);
    lock.lock();
    batch->call = call;
    // An empty batch takes no more calls, so none can join between here and its end.
    if (batch->stage == Batch::Stage::Queued) removeExpired(*batch, dropped);
    const bool isUnwanted = std::all_of(batch->members.begin(), batch->members.end(),
                                        [](const Member& one) { return one.call->hasOutcome(); });
    lock.unlock();
    scheduler_.timer().cancel(ticket);
    if (isUnwanted) call->expire(ScheduledCall::Reason::Cancelled);
  });
  if (!error) return;
  // This may be the timer's thread or a caller's, and callbacks run on neither if we can help it.
  const auto fail = [self = shared_from_this(), batch, error] { self->finish(batch, {}, error); };
  if (catchAll([&] { scheduler_.notify(fail); })) fail();
}

CallRequest BatchQueue::requestFor(const BatchPtr& batch) {
  const CallOptions& first = batch->members.front().options;
  // The work may get stuck, so it must not keep this queue, which keeps the model.
  auto work = [weak = weak_from_this(), batch, method = Access::method(model_),
               gradients = first.recordGradients](ReplicaSet& replicas, ThreadLease& lease,
                                                  PyplexInterruptTarget* target) {
    std::vector<Value> inputs;
    if (const auto self = weak.lock()) inputs = self->begin(batch);
    if (inputs.empty()) throw Cancelled("every call in the batch has ended");
    const Value input = inputs.size() == 1 ? inputs[0] : joinRows(inputs);
    return replicas.call(lease, {method, gradients, false, target}, argsOf(input), kwargsOf(input));
  };
  CallRequest request =
      ReplicaSet::request(model_, std::move(work), CallOptions{.priority = first.priority});
  request.finishBy = batch->finishBy = earliestDeadline(batch->members);
  request.isCounted = false;
  return request;
}

std::vector<Value> BatchQueue::begin(const BatchPtr& batch) {
  Members dropped;
  std::vector<Value> inputs;
  std::unique_lock lock(mutex_);
  removeExpired(*batch, dropped);
  waitingCalls_ -= batch->members.size();
  batch->stage = Batch::Stage::Running;
  batch->started = Clock::now();
  for (const Member& member : batch->members) {
    inputs.push_back(member.input);
    member.call->markStarted();
  }
  const std::size_t rows = batch->rows;
  lock.unlock();
  if (inputs.size() > 1) watchForHang(batch);
  if (options_.onBatch && inputs.size() > (batch->isRerun ? 1 : 0)) {
    const Host::Call hostCall(scheduler_.host());
    if (hostCall) options_.onBatch(rows);
  }
  return inputs;
}

// One call that never ends would take the others' time too. But a batch that is merely slow may
// still make it, where running again would not. So it is given up only when it has had most of its
// time, and also far more than its calls would take one by one. Its parts get less, to leave
// time for their own parts.
void BatchQueue::watchForHang(const BatchPtr& batch) {
  const Clock::duration longest =
      scheduler_.pool().longestRun(*Access::replicas(model_)->lane(), Access::method(model_));
  const std::lock_guard lock(mutex_);
  const Deadline deadline = earliestDeadline(batch->members);
  if (!deadline) return;
  const Clock::duration patience =
      std::max((*deadline - batch->started) / 4 * (batch->isRerun ? 1 : 3),
               longest * 2 * std::ssize(batch->members));
  batch->ticket =
      scheduler_.timer().schedule(base::fromNow(patience), [weak = weak_from_this(), batch] {
        const auto self = weak.lock();
        if (!self) return;
        std::unique_lock reading(self->mutex_);
        const std::shared_ptr<ScheduledCall> call = batch->call.lock();
        reading.unlock();
        if (call) call->expire(ScheduledCall::Reason::TimedOut);
      });
}

void BatchQueue::finish(const BatchPtr& batch, Value result, std::exception_ptr error) noexcept {
  std::unique_lock lock(mutex_);
  const bool hasRun = batch->stage == Batch::Stage::Running;
  Members members = std::exchange(batch->members, {});
  const std::size_t rows = std::exchange(batch->rows, 0);
  const base::Timer::Ticket ticket = batch->ticket;
  if (!hasRun) waitingCalls_ -= members.size();
  batches_.erase(std::find(batches_.begin(), batches_.end(), batch));
  if (hasRun && !batch->isRerun) adjustMaxRows(*batch, members);
  lock.unlock();
  scheduler_.timer().cancel(ticket);

  const bool isJoined = members.size() > 1;
  bool canSplit = false;
  if (!error) error = catchAll([&] { canSplit = acceptResult(result, rows, isJoined); });
  const std::exception_ptr failure = catchAll([&] {
    if (members.size() == 1 && hasRun) {
      return members[0].call->finish(error ? Value() : result, error);
    }
    if (!canSplit) return recover(members, hasRun, batch->finishBy, error);
    std::size_t first = 0;
    for (const Member& member : members) {
      member.call->finish(sliceRows(result, first, member.rows), nullptr);
      first += member.rows;
    }
  });
  if (!failure) return;
  for (const Member& member : members) member.call->finish({}, failure);
}

// Rows cost time, so a batch may be late where each of its calls alone would not be.
void BatchQueue::adjustMaxRows(const Batch& batch, const Members& members) {
  std::size_t rows = 0;
  Clock::duration allowed = Clock::duration::max();
  for (const Member& member : members) {
    rows += member.rows;
    allowed = std::min(allowed, member.timeout);
  }
  const Clock::duration taken = Clock::now() - batch.started;
  if (taken >= allowed && members.size() > 1) {
    maxRows_ = std::min(maxRows_, (rows + 1) / 2);
  } else if (taken < allowed / 3) {
    maxRows_ = std::clamp(2 * rows, maxRows_, options_.maxRows);
  }
}

void BatchQueue::recover(Members members, bool hasRun, Deadline finishBy,
                         const std::exception_ptr& error) {
  if (isA<Overloaded>(error)) {
    // The batch was shed for its most urgent call, which may have left it. One with much more time
    // is tried again.
    const Clock::time_point now = Clock::now();
    const Clock::duration least = finishBy.value_or(now) - now;
    for (const Member& member : members) {
      const Deadline& own = member.options.deadline;
      if (own && (*own - now) / 2 <= std::max(least, {})) {
        member.call->expire(ScheduledCall::Reason::Shed);
      }
    }
  }
  std::erase_if(members, [](const Member& member) { return member.call->hasOutcome(); });
  if (members.empty()) return;
  if (!hasRun) {
    // None of its calls is to blame.
    if (!isA<Overloaded>(error)) std::rethrow_exception(error);
    return requeue(members, false);
  }
  const bool hasCrashed = isA<InterpreterCrashed>(error);
  if (hasCrashed && !scheduler_.replacesCrashed()) std::rethrow_exception(error);
  // Halving finds one bad call in few runs. But each run with a call that crashes costs an
  // interpreter, and the result of two calls could not be split either.
  const bool runsAlone = !error || hasCrashed;
  const std::size_t size = runsAlone ? 1 : (members.size() + 1) / 2;
  for (std::span<const Member> rest = members; !rest.empty();) {
    const std::span<const Member> part = rest.first(std::min(size, rest.size()));
    requeue(part, true);
    rest = rest.subspan(part.size());
  }
}

void BatchQueue::requeue(std::span<const Member> members, bool isRerun) {
  const auto batch = std::make_shared<Batch>();
  batch->isRerun = isRerun;
  batch->members.assign(members.begin(), members.end());
  for (const Member& member : members) batch->rows += member.rows;
  {
    const std::lock_guard lock(mutex_);
    batches_.push_back(batch);
    waitingCalls_ += members.size();
  }
  if (isRerun) Access::replicas(model_)->lane()->reruns.fetch_add(1);
  launch(batch);
}

bool BatchQueue::acceptResult(Value& result, std::size_t rows, bool isJoined) {
  if (options_.select) result = options_.select(result);
  if (rows == 0) return false;
  std::unique_lock lock(mutex_);
  const Batchability before = check_.state();
  check_.recordResult(result, rows, isJoined);
  const Batchability after = check_.state();
  const bool isEnded = after == Batchability::Refuted && before != after;
  const bool isDelayed = after == Batchability::Unknown && !std::exchange(hasReportedDelay_, true);
  lock.unlock();
  if (isEnded || isDelayed) catchAll([&] { reportUnbatchable(isEnded); });
  return after == Batchability::Proven;
}

void BatchQueue::reportUnbatchable(bool isFinal) const {
  if (options_.onUnbatchable) return options_.onUnbatchable(isFinal);
  scheduler_.host().log(
      {LogLevel::Warning, 0, "pyplex",
       isFinal ? "a model's results do not follow the rows of its batches, so its Batcher runs "
                 "each call alone from now on"
               : "a model's result lacks a row for each row of its input, so its Batcher runs each "
                 "call alone until one has them"});
}

}  // namespace pyplex::detail
