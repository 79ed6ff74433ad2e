#include "runtime/batching/batch_queue.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/values/access.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

using Batchability = BatchabilityCheck::State;

Args argsOf(const Value& input) { return input[0].toList(); }

Kwargs kwargsOf(const Value& input) {
  const Value keywords = input[1];
  Kwargs kwargs;
  for (std::string& name : keywords.fieldNames()) {
    kwargs.emplace_back(std::move(name), keywords[kwargs.size()]);
  }
  return kwargs;
}

}  // namespace

BatchQueue::Member::Member(Args args, Kwargs kwargs, const CallOptions& callOptions)
    : input(Value::tuple({Value::tuple(std::move(args)), Value::namedTuple(std::move(kwargs))})),
      rows(countRows(input)),
      options(callOptions) {}

BatchQueue::BatchQueue(ReplicatedObj model, BatcherOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      scheduler_(Access::replicas(model_)->scheduler()) {
  if (options_.maxRows == 0) throw InvalidArgument("a batch's maxRows must be 1 or more");
  if (options_.maxWait.count() < 0) throw InvalidArgument("a batch's maxWait is negative");
}

Value BatchQueue::call(const Args& args, const Kwargs& kwargs, const CallOptions& options) {
  Member member(args, kwargs, options);
  // A batch might need the very interpreter that this thread holds.
  if (!mustRunAlone(member) && ThreadLease::find(scheduler_) == nullptr) {
    return enqueue(std::move(member), nullptr)->wait();
  }
  Value result = model_(args, kwargs, options);
  acceptResult(result, member.rows, false);
  return result;
}

void BatchQueue::callAsync(Args args, Kwargs kwargs, const CallOptions& options,
                           ResultCallback done) {
  Member member(std::move(args), std::move(kwargs), options);
  if (mustRunAlone(member)) return runAlone(member, std::move(done));
  enqueue(std::move(member), std::move(done));
}

bool BatchQueue::mustRunAlone(const Member& member) const {
  scheduler_.host().requireNoFork();
  if (member.rows == 0 || member.rows >= options_.maxRows) return true;
  const std::lock_guard lock(mutex_);
  return check_.state() == Batchability::Unknown || check_.state() == Batchability::Refuted;
}

void BatchQueue::runAlone(const Member& member, ResultCallback done) {
  model_.callAsync(argsOf(member.input), kwargsOf(member.input), member.options,
                   [self = shared_from_this(), rows = member.rows, done = std::move(done)](
                       Value result, std::exception_ptr error) {
                     if (!error) error = catchAll([&] { self->acceptResult(result, rows, false); });
                     done(error ? Value() : std::move(result), error);
                   });
}

std::shared_ptr<ScheduledCall> BatchQueue::enqueue(Member member, ResultCallback done) {
  // Once the call is in a batch, its callback may drop the Batcher.
  const std::shared_ptr<BatchQueue> self = shared_from_this();
  const bool bounded = static_cast<bool>(done);
  auto call = ScheduledCall::defer(scheduler_, member.options.deadline, std::move(done));
  member.call = call;
  try {
    // Asked after deferring, so that a shutdown either shows here or finds the call and fails it.
    if (scheduler_.pool().maxLeases() == 0) throwShutdown();
    addToBatch(std::move(member), bounded);
  } catch (...) {
    if (call->withdraw()) throw;
  }
  dispatch();
  return call;
}

void BatchQueue::addToBatch(Member member, bool bounded) {
  Clock::duration wait = options_.maxWait;
  if (const auto deadline = member.options.deadline) {
    const Clock::time_point now = Clock::now();
    wait = std::min(wait, (std::max(*deadline, now) - now) / 4);
  }
  const Clock::time_point due = base::fromNow(wait);
  const std::size_t bound = scheduler_.pool().bound();
  std::list<Member> late;
  std::list<Member> added;
  const Member& own = added.emplace_back(std::move(member));

  const std::lock_guard lock(mutex_);
  if (waitingCalls_ >= bound) removeLateMembers(late);
  if (bounded && waitingCalls_ >= bound) {
    throw QueueFull(std::to_string(waitingCalls_) +
                    " calls are already waiting for their batches (maxQueuedCalls)");
  }
  const auto found = std::find_if(waiting_.begin(), waiting_.end(), [&](const auto& open) {
    const Member& first = open->members.front();
    return open->rows + own.rows <= options_.maxRows &&
           first.options.recordGradients == own.options.recordGradients &&
           canJoin(first.input, own.input);
  });
  // All that can throw comes before the queue changes.
  Batches fresh;
  Batch& batch = found != waiting_.end() ? **found : *fresh.emplace_back(std::make_shared<Batch>());
  if (due < batch.due) {
    base::Timer& timer = scheduler_.timer();
    const auto ticket = timer.schedule(due, [self = shared_from_this()] { self->dispatch(); });
    timer.cancel(std::exchange(batch.ticket, ticket));
    batch.due = due;
  }
  batch.rows += own.rows;
  batch.members.splice(batch.members.end(), added);
  waiting_.splice(waiting_.end(), fresh);
  ++waitingCalls_;
}

void BatchQueue::removeLateMembers(std::list<Member>& late) noexcept {
  const Clock::time_point now = Clock::now();
  for (const auto& batch : waiting_) {
    for (auto next = batch->members.begin(); next != batch->members.end();) {
      const auto member = next++;
      if (!member->isLate(now)) continue;
      batch->rows -= member->rows;
      --waitingCalls_;
      late.splice(late.end(), batch->members, member);
    }
  }
  waiting_.remove_if([](const auto& batch) { return batch->members.empty(); });
}

void BatchQueue::dispatch() noexcept {
  const std::size_t maxRunning = scheduler_.pool().maxLeases();
  std::list<Member> late;
  Batches leaving;
  {
    const std::lock_guard lock(mutex_);
    if (runningBatches_ < maxRunning) removeLateMembers(late);
    const Clock::time_point now = Clock::now();
    for (auto next = waiting_.begin(); next != waiting_.end() && runningBatches_ < maxRunning;) {
      const auto batch = next++;
      if ((*batch)->rows < options_.maxRows && now < (*batch)->due) continue;
      waitingCalls_ -= (*batch)->members.size();
      ++runningBatches_;
      leaving.splice(leaving.end(), waiting_, batch);
    }
  }
  for (const auto& batch : leaving) {
    scheduler_.timer().cancel(batch->ticket);
    const std::exception_ptr error = catchAll([&] { launch(batch); });
    if (!error) continue;
    // This may be the timer's thread or a caller's, and callbacks run on neither if we can help it.
    const auto fail = [self = shared_from_this(), batch, error] {
      self->finish(*batch, {}, error);
    };
    if (catchAll([&] { scheduler_.notify(fail); })) fail();
  }
}

void BatchQueue::launch(const std::shared_ptr<Batch>& batch) {
  std::vector<Value> inputs;
  Deadline deadline;
  for (const Member& member : batch->members) {
    inputs.push_back(member.input);
    deadline = std::max(deadline, member.options.deadline);
  }
  // The other half of the time is for running each call alone, if one has made the batch slow.
  if (deadline && inputs.size() > 1) *deadline -= (*deadline - Clock::now()) / 2;

  // The work may get stuck, so it must not keep this queue, which keeps the model.
  auto work = [weak = weak_from_this(), inputs = std::move(inputs), rows = batch->rows,
               method = Access::method(model_),
               gradients = batch->members.front().options.recordGradients](
                  ReplicaSet& replicas, ThreadLease& lease, PyplexInterruptTarget* target) {
    if (const auto self = weak.lock(); self && self->options_.onBatch) {
      const Host::Call hostCall(self->scheduler_.host());
      if (hostCall) self->options_.onBatch(rows);
    }
    const Value input = inputs.size() == 1 ? inputs[0] : joinRows(inputs);
    return replicas.call(lease, {method, gradients, false, target}, argsOf(input), kwargsOf(input));
  };
  ScheduledCall::submit(
      scheduler_, ReplicaSet::request(model_, std::move(work), deadline),
      [self = shared_from_this(), batch](Value result, std::exception_ptr error) {
        self->finish(*batch, std::move(result), std::move(error));
      },
      ScheduledCall::Callback::Hosts);
}

void BatchQueue::finish(const Batch& batch, Value result, std::exception_ptr error) noexcept {
  {
    const std::lock_guard lock(mutex_);
    --runningBatches_;
  }
  dispatch();
  const bool isJoined = batch.members.size() > 1;
  bool canSplit = false;
  if (!error) error = catchAll([&] { canSplit = acceptResult(result, batch.rows, isJoined); });
  if (!isJoined) return batch.members.front().call->finish(error ? Value() : result, error);

  std::size_t first = 0;
  for (const Member& member : batch.members) {
    const auto answer = [call = member.call](Value own, std::exception_ptr failure) {
      call->finish(std::move(own), std::move(failure));
    };
    const std::exception_ptr failure = catchAll([&] {
      if (canSplit) return answer(sliceRows(result, first, member.rows), nullptr);
      if (!member.isLate(Clock::now())) runAlone(member, answer);
    });
    if (failure) answer({}, failure);
    first += member.rows;
  }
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
