#include "runtime/replicas/warm_up.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "runtime/replicas/replica_set.h"
#include "runtime/replicas/warm_up_calls.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/containers.h"

namespace pyplex::detail {
namespace {

/// The replicas run at once, and each may write to its inputs.
WarmUpSample copyOfSample(WarmUpSample sample) {
  for (Value& value : sample.args) value = withOwnTensors(value);
  for (auto& keyword : sample.kwargs) keyword.second = withOwnTensors(keyword.second);
  return sample;
}

/// The work returns a list of the samples' results.
Work warmingWork(ReplicaSet& set, std::shared_ptr<const WarmUp> plan) {
  return [replicas = set.shared_from_this(), warmUp = std::move(plan)](
             ThreadLease& lease, PyplexInterruptTarget* target) {
    replicas->replica(lease);
    const ReplicaCall call{warmUp->method, warmUp->options.recordGradients, !warmUp->wantsResults,
                           target};
    Value::Items results;
    for (const WarmUpSample& sample : warmUp->samples) {
      const WarmUpSample own = copyOfSample(sample);
      const Value result = replicas->call(lease, call, own.args, own.kwargs);
      // A result may be a view of the model's buffer, which the next call overwrites.
      if (warmUp->wantsResults) results.push_back(withOwnTensors(result));
    }
    return Value::list(std::move(results));
  };
}

}  // namespace

template <typename Predicate>
std::list<WarmUpList::Entry> WarmUpList::extract(Predicate matches) noexcept {
  std::list<Entry> extracted;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (matches(*entry)) extracted.splice(extracted.end(), entries_, entry);
  }
  return extracted;
}

std::vector<Value> WarmUpList::run(ReplicaSet& replicas, WarmUp warmUp) {
  Scheduler& scheduler = replicas.scheduler();
  scheduler.host().requireNoFork();
  const WarmUpOptions options = warmUp.options;
  std::optional<Clock::duration> timeout;
  if (options.deadline) timeout = std::max(*options.deadline - Clock::now(), replicas.loadTime());
  if (options.timeout) timeout = options.timeout;
  // Copies, because the caller may reuse its memory once this returns.
  for (WarmUpSample& sample : warmUp.samples) sample = copyOfSample(std::move(sample));
  const auto plan = std::make_shared<const WarmUp>(std::move(warmUp));
  const std::size_t atOnce =
      options.rolling ? std::max<std::size_t>(1, scheduler.workers().size() / 2) : SIZE_MAX;
  // The calls that are left in busy interpreters' queues must take turns too.
  const auto lane = options.rolling ? std::make_shared<Lane>() : nullptr;
  if (lane) scheduler.pool().configure(*lane, {.priority = INT_MAX, .maxConcurrency = atOnce});
  WarmUpCalls calls(warmingWork(replicas, plan), options.deadline, options.timeout, lane);

  Value results;
  Workers visited;
  std::list<Entry> outdated;
  std::unique_lock lock(mutex_, std::defer_lock);
  for (;;) {
    Workers next;
    lock.lock();
    for (const auto& member : members_) {
      auto worker = member.lock();
      if (worker && next.size() < atOnce &&
          std::count(visited.begin(), visited.end(), worker) == 0) {
        next.push_back(std::move(worker));
      }
    }
    if (next.empty() && !results.isNone()) break;
    lock.unlock();
    const Value some = next.empty() ? calls.awaitQueued() : calls.runOn(next);
    if (!some.isNone()) results = some;
    // Those calls ignore an interpreter that has stopped, since it may only have been replaced.
    if (scheduler.workers().empty()) throwShutdown();
    if (next.empty() && results.isNone()) {
      throw DeadlineExceeded("every interpreter is stuck in a call that is late");
    }
    visited.insert(visited.end(), next.begin(), next.end());
  }
  // The latest for each method is enough.
  outdated = extract([&](const Entry& entry) {
    return entry.replicas.get() == &replicas && entry.warmUp->method == plan->method &&
           entry.warmUp->samples.empty() == plan->samples.empty();
  });
  entries_.push_back({++lastNumber_, replicas.shared_from_this(), plan, timeout});
  return results.toList();
}

void WarmUpList::admit(const Workers& workers) {
  for (std::uint64_t repeated = 0;;) {
    std::unique_lock lock(mutex_);
    const auto next = std::find_if(entries_.begin(), entries_.end(),
                                   [&](const Entry& entry) { return entry.number > repeated; });
    if (next == entries_.end()) {
      std::erase_if(members_, [](const std::weak_ptr<Worker>& member) { return member.expired(); });
      members_.insert(members_.end(), workers.begin(), workers.end());
      return;
    }
    const Entry entry = *next;
    lock.unlock();
    repeat(entry, workers);
    repeated = entry.number;
  }
}

void WarmUpList::repeat(const Entry& entry, const Workers& workers) {
  std::string cause = "it threw something that is not a std::exception";
  try {
    WarmUpCalls(warmingWork(*entry.replicas, entry.warmUp),
                entry.timeout ? Deadline(base::fromNow(*entry.timeout)) : std::nullopt)
        .runOn(workers);
    return;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the cause above stands
  }
  // A late warm-up may still be running. This waits until it has ended, or is stuck.
  WarmUpCalls([](ThreadLease&, PyplexInterruptTarget*) { return Value(); }, {}).runOn(workers);
  if (std::any_of(workers.begin(), workers.end(), [](const auto& one) { return one->isStuck(); })) {
    // It would do the same to every later interpreter.
    forget(*entry.replicas);
    throw Error("a model's warm-up did not stop after its deadline, and will not be repeated");
  }
  workers.front()->host().log(
      {LogLevel::Error, workers.front()->index(), "pyplex",
       "a new interpreter could not warm up a model, and will load it at its first call: " +
           cause});
}

void WarmUpList::forget(const ReplicaSet& replicas) noexcept {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  dropped = extract([&](const Entry& entry) { return entry.replicas.get() == &replicas; });
}

void WarmUpList::clear() noexcept {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(entries_);
}

}  // namespace pyplex::detail
