#include "runtime/warm_up.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/job.h"
#include "runtime/replica_set.h"

namespace pyplex::detail {
namespace {

/// The value with copies of its CPU tensors, since the replicas run at once and may write to them.
Value withOwnTensors(const Value& value) {
  if (value.isTensor()) {
    const Tensor tensor = value.toTensor();
    return tensor.device().type == DeviceType::CPU ? tensor.clone() : tensor;
  }
  if (value.isDict()) {
    Value::Entries entries = value.toDict();
    for (auto& entry : entries) entry.second = withOwnTensors(entry.second);
    return Value::dict(std::move(entries));
  }
  if (!value.isList() && !value.isTuple()) return value;
  Value::Items items = value.toList();
  for (Value& item : items) item = withOwnTensors(item);
  if (value.isList()) return Value::list(std::move(items));
  Kwargs fields;
  for (const std::string& name : value.fieldNames())
    fields.emplace_back(name, items[fields.size()]);
  return fields.empty() ? Value::tuple(std::move(items)) : Value::namedTuple(std::move(fields));
}

WarmUp withOwnTensors(WarmUp warmUp) {
  for (Value& value : warmUp.args) value = withOwnTensors(value);
  for (auto& keyword : warmUp.kwargs) keyword.second = withOwnTensors(keyword.second);
  return warmUp;
}

void runOn(const WarmUpList::Instances& instances, const std::shared_ptr<ReplicaSet>& replicas,
           const std::shared_ptr<const WarmUp>& warmUp, Job::Deadline deadline) {
  const auto work = [replicas, warmUp](InterpreterSession& session, PyplexInterruptTarget* target) {
    Hold& hold = holdOf(session);
    replicas->replica(hold);
    if (warmUp->calls) {
      const WarmUp own = withOwnTensors(*warmUp);
      replicas->call(hold, {own.method, own.recordGradients, true, target}, own.args, own.kwargs);
    }
    return Value();
  };
  std::vector<std::shared_ptr<Job>> jobs;
  jobs.reserve(instances.size());
  for (const auto& instance : instances) {
    // It might never be free. If it recovers, it loads the replica when it first needs it.
    if (instance->slot().stuckCalls.load() != 0) continue;
    jobs.push_back(Job::start(replicas->core(), instance.get(), work, deadline));
  }
  if (jobs.empty()) throw DeadlineExceeded("every interpreter is stuck in a call that is late");
  // Every job is waited for, so that each one is stopped at the deadline.
  std::exception_ptr firstError;
  for (const auto& job : jobs) {
    try {
      job->wait();
    } catch (const ShutdownError&) {
      // One that has just been replaced need not be warm.
      if (!firstError && replicas->core().instances().empty()) {
        firstError = std::current_exception();
      }
    } catch (...) {
      if (!firstError) firstError = std::current_exception();
    }
  }
  if (firstError) std::rethrow_exception(firstError);
}

}  // namespace

template <typename Predicate>
std::vector<WarmUpList::Entry> WarmUpList::extract(Predicate matches) {
  const std::lock_guard lock(mutex_);
  const auto kept = std::stable_partition(entries_.begin(), entries_.end(), std::not_fn(matches));
  std::vector<Entry> extracted(std::make_move_iterator(kept),
                               std::make_move_iterator(entries_.end()));
  entries_.erase(kept, entries_.end());
  return extracted;
}

void WarmUpList::run(ReplicaSet& replicas, WarmUp warmUp,
                     std::optional<Clock::time_point> deadline) {
  const Instances instances = replicas.core().instances();
  if (instances.empty()) throwShutdown();
  const auto timeout = deadline ? std::optional(*deadline - Clock::now()) : std::nullopt;
  // A copy, because the caller may reuse its memory once this returns.
  const auto kept = std::make_shared<const WarmUp>(withOwnTensors(std::move(warmUp)));
  runOn(instances, replicas.shared_from_this(), kept, deadline);

  // The latest for each method is enough.
  extract([&](const Entry& entry) {
    return entry.key == &replicas && entry.warmUp->calls == kept->calls &&
           entry.warmUp->method == kept->method;
  });
  const std::lock_guard lock(mutex_);
  entries_.push_back({&replicas, replicas.weak_from_this(), kept, timeout});
}

void WarmUpList::repeatOn(const Instances& instances) {
  std::unique_lock lock(mutex_);
  const std::vector<Entry> entries = entries_;
  lock.unlock();
  for (const Entry& entry : entries) {
    if (const auto replicas = entry.replicas.lock()) {
      runOn(instances, replicas, entry.warmUp,
            entry.timeout ? std::optional(base::fromNow(*entry.timeout)) : std::nullopt);
    }
  }
}

void WarmUpList::forget(const ReplicaSet& replicas) {
  extract([&](const Entry& entry) { return entry.key == &replicas; });
}

void WarmUpList::clear() noexcept {
  std::vector<Entry> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(entries_);
}

}  // namespace pyplex::detail
