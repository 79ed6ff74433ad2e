#include "runtime/batching/batch_queue.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/batching/split_call.h"
#include "runtime/replicas/replica_set.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/values/access.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {

Args BatchQueue::argsOf(const Value& input) { return input[0].toList(); }

Kwargs BatchQueue::kwargsOf(const Value& input) {
  const Value keywords = input[1];
  Kwargs kwargs;
  for (std::string& name : keywords.fieldNames()) {
    kwargs.emplace_back(std::move(name), keywords[kwargs.size()]);
  }
  return kwargs;
}

BatchQueue::Member::Member(Args args, Kwargs kwargs, const CallOptions& callOptions)
    : input(Value::tuple({Value::tuple(std::move(args)), Value::namedTuple(std::move(kwargs))})),
      rows(countRows(input)),
      options(callOptions) {
  const Clock::time_point now = Clock::now();
  if (options.deadline) timeout = std::max(*options.deadline, now) - now;
}

BatchQueue::BatchQueue(ReplicatedObj model, BatcherOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      scheduler_(Access::replicas(model_)->scheduler()),
      maxRows_(options_.maxRows) {
  if (options_.maxRows == 0) throw InvalidArgument("a batch's maxRows must be 1 or more");
  if (options_.maxWait.count() < 0) throw InvalidArgument("a batch's maxWait is negative");
}

Value BatchQueue::call(const Args& args, const Kwargs& kwargs, const CallOptions& options) {
  Member member(args, kwargs, options);
  // A batch might need the very interpreter that this thread holds.
  if (ThreadLease::find(scheduler_) == nullptr) {
    if (!mustRunAlone(member)) return enqueue(std::move(member), nullptr)->wait();
    if (mustSplit(member)) {
      std::future<Value> result;
      runInParts(member, callbackFor(result));
      return result.get();
    }
  }
  Value result = model_(args, kwargs, options);
  acceptResult(result, member.rows, false);
  return result;
}

void BatchQueue::callAsync(Args args, Kwargs kwargs, const CallOptions& options,
                           ResultCallback done) {
  Member member(std::move(args), std::move(kwargs), options);
  if (mustSplit(member)) return runInParts(member, std::move(done));
  if (mustRunAlone(member)) return runAlone(member, std::move(done));
  enqueue(std::move(member), std::move(done));
}

bool BatchQueue::mustRunAlone(const Member& member) const {
  scheduler_.host().requireNoFork();
  if (member.rows == 0 || member.rows >= options_.maxRows) return true;
  const std::lock_guard lock(mutex_);
  using Batchability = BatchabilityCheck::State;
  return check_.state() == Batchability::Unknown || check_.state() == Batchability::Refuted;
}

bool BatchQueue::mustSplit(const Member& member) const {
  scheduler_.host().requireNoFork();
  // Parts of one row each could never show that the results follow the rows.
  if (!options_.splitLargeCalls || options_.maxRows == 1 || member.rows <= options_.maxRows) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  return check_.state() != BatchabilityCheck::State::Refuted;
}

void BatchQueue::runInParts(const Member& member, ResultCallback done) {
  auto start = [self = shared_from_this()](Args args, Kwargs kwargs, const CallOptions& options,
                                           ResultCallback partDone) {
    self->runAlone(Member(std::move(args), std::move(kwargs), options), std::move(partDone));
  };
  callInParts(std::move(start), {member.rows, options_.maxRows, scheduler_.pool().maxLeases()},
              argsOf(member.input), kwargsOf(member.input), member.options, std::move(done));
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
  CallRequest request;
  request.setOptions(Access::replicas(model_)->lane(), member.options);
  request.onExpired = [weak = weak_from_this()] {
    if (const auto queue = weak.lock()) queue->dropExpired();
  };
  auto call = ScheduledCall::defer(scheduler_, std::move(request), std::move(done));
  member.call = call;
  // These may keep the caller's own objects, which a batch that is stuck should not.
  member.options.times.reset();
  BatchPtr full;
  try {
    // Asked after deferring, so that a shutdown either shows here or finds the call and fails it.
    if (scheduler_.pool().maxLeases() == 0) throwShutdown();
    if (!call->hasOutcome()) full = addToBatch(std::move(member), bounded);
  } catch (...) {
    if (call->withdraw()) throw;
  }
  if (full) launch(full);
  return call;
}

BatchQueue::BatchPtr BatchQueue::addToBatch(Member member, bool bounded) {
  const Clock::time_point due = base::fromNow(std::min(options_.maxWait, member.timeout / 4));
  std::list<BatchPtr> fresh;
  const std::lock_guard lock(mutex_);
  if (bounded && waitingCalls_ >= scheduler_.pool().bound()) {
    throw QueueFull(std::to_string(waitingCalls_) +
                    " calls are already waiting for their batches (maxQueuedCalls)");
  }
  const auto found = std::find_if(batches_.begin(), batches_.end(), [&](const BatchPtr& open) {
    if (open->stage == Batch::Stage::Running || open->isRerun || open->members.empty())
      return false;
    const Member& first = open->members.front();
    return open->rows + member.rows <= maxRows_ &&
           first.options.recordGradients == member.options.recordGradients &&
           first.options.priority == member.options.priority && canJoin(first.input, member.input);
  });
  // All that can throw comes before the queue changes.
  const BatchPtr batch =
      found != batches_.end() ? *found : fresh.emplace_back(std::make_shared<Batch>());
  batch->members.reserve(std::bit_ceil(batch->members.size() + 1));
  const bool isFull = batch->rows + member.rows >= maxRows_;
  if (batch->stage == Batch::Stage::Filling && !isFull && due < batch->ticket.first) {
    base::Timer& timer = scheduler_.timer();
    const auto ticket =
        timer.schedule(due, [self = shared_from_this(), batch] { self->launch(batch); });
    timer.cancel(std::exchange(batch->ticket, ticket));
  }
  batch->rows += member.rows;
  batch->members.push_back(std::move(member));
  batches_.splice(batches_.end(), fresh);
  ++waitingCalls_;
  return isFull ? batch : nullptr;
}

void BatchQueue::removeExpired(Batch& batch, Members& dropped) {
  dropped.reserve(dropped.size() + batch.members.size());
  for (auto member = batch.members.begin(); member != batch.members.end();) {
    if (!member->call->hasOutcome()) {
      ++member;
      continue;
    }
    batch.rows -= member->rows;
    --waitingCalls_;
    dropped.push_back(std::move(*member));
    member = batch.members.erase(member);
  }
}

void BatchQueue::dropExpired() {
  Members dropped;
  std::vector<std::pair<std::shared_ptr<ScheduledCall>, Deadline>> unwanted;
  std::vector<base::Timer::Ticket> tickets;
  std::unique_lock lock(mutex_);
  for (auto next = batches_.begin(); next != batches_.end();) {
    const auto position = next++;
    Batch& batch = **position;
    const bool isWanted = std::any_of(batch.members.begin(), batch.members.end(),
                                      [](const Member& one) { return !one.call->hasOutcome(); });
    if (auto call = isWanted ? nullptr : batch.call.lock()) {
      Deadline latest;
      for (const Member& member : batch.members) latest = std::max(latest, member.options.deadline);
      unwanted.emplace_back(std::move(call), latest);
    }
    if (batch.stage != Batch::Stage::Running) removeExpired(batch, dropped);
    if (batch.stage == Batch::Stage::Filling && !isWanted) {
      tickets.push_back(batch.ticket);
      batches_.erase(position);
    }
  }
  lock.unlock();
  for (const base::Timer::Ticket& ticket : tickets) scheduler_.timer().cancel(ticket);
  for (const auto& [call, latest] : unwanted) {
    using Reason = ScheduledCall::Reason;
    call->expire(latest && *latest <= Clock::now() ? Reason::TimedOut : Reason::Cancelled, latest);
  }
}

}  // namespace pyplex::detail
