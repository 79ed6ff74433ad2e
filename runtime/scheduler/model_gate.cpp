#include "runtime/scheduler/model_gate.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <utility>

namespace pyplex::detail {

ModelGate::Pass::Pass(ModelGate& gate, Seat& seat, Switch inSession, std::uint64_t model,
                      Purpose purpose, PyplexInterruptTarget* target)
    : gate_(&gate),
      switch_(std::move(inSession)),
      ticket_(gate.enter(switch_, {0, &seat, model, purpose}, target)) {}

std::uint64_t ModelGate::enter(const Switch& inSession, Entry entry,
                               PyplexInterruptTarget* target) {
  Lock lock(mutex_);
  const Entry* outer = innermostOf(entry.seat);
  if (entry.purpose == Purpose::StepAside) {
    if (!outer) return 0;
  } else if (entry.model == 0) {
    // What the host sets from now on then holds for every model.
    if (entries_.empty() && !isSwitching_ && latest_ != 0) putInForce(lock, inSession, 0, false);
    return 0;
  } else if (outer && !outer->isWaiting && outer->model == entry.model &&
             entry.purpose == Purpose::Call) {
    return 0;
  }
  entry.ticket = ++lastTicket_;
  entries_.push_back(entry);
  if (outer) changed_.notify_all();
  if (entry.purpose == Purpose::StepAside) return entry.ticket;
  if (entry.purpose == Purpose::Load) Pool::beginLoad(*entry.seat->slot);
  try {
    awaitTurn(lock, inSession, entry.ticket, target);
  } catch (...) {
    lock.unlock();
    leave(inSession, entry.ticket);
    throw;
  }
  return entry.ticket;
}

void ModelGate::leave(const Switch& inSession, std::uint64_t ticket) noexcept {
  Lock lock(mutex_);
  const Entry left = *find(ticket);
  entries_.remove_if([&](const Entry& entry) { return entry.ticket == ticket; });
  changed_.notify_all();
  if (Entry* outer = innermostOf(left.seat);
      outer && outer->ticket < ticket && outer->purpose != Purpose::StepAside) {
    const std::uint64_t outerTicket = outer->ticket;
    outer->isWaiting = true;
    // It fails only if the interpreter has ended or the call is being interrupted.
    catchAll([&] { awaitTurn(lock, inSession, outerTicket, nullptr); });
    if (Entry* resumed = find(outerTicket)) resumed->isWaiting = false;
  }
  lock.unlock();
  if (left.purpose == Purpose::Load) pool_.endLoad(*left.seat->slot);
}

void ModelGate::awaitTurn(Lock& lock, const Switch& inSession, std::uint64_t ticket,
                          PyplexInterruptTarget* target) {
  // Neither a crash nor an interruption notifies.
  constexpr std::chrono::milliseconds kPoll{10};
  bool mayJoin = true;
  // A call that was late may end while a later one of its session waits here on its behalf.
  for (const Entry* entry = find(ticket); entry; entry = find(ticket)) {
    if (tryToStart(lock, inSession, *entry, mayJoin)) break;
    changed_.wait_for(lock, kPoll);
    if (engine_.hasCrashed()) engine_.throwClosed();
    if (target && std::atomic_ref(target->interrupted).load()) {
      throw DeadlineExceeded("the call was given up while it waited for another model's");
    }
  }
  if (Entry* entry = find(ticket)) {
    entry->isWaiting = false;
    entry->hasStarted = true;
  }
  changed_.notify_all();
}

bool ModelGate::tryToStart(Lock& lock, const Switch& inSession, Entry entry, bool& mayJoin) {
  if (isSwitching_) return false;
  bool isAnyRunning = false;
  bool isAnyAhead = false;
  bool isInLoad = false;
  for (const Entry& other : entries_) {
    const Entry* innermost = innermostOf(other.seat);
    const bool isLoading = other.purpose == Purpose::Load && other.hasStarted;
    if (other.seat == entry.seat) {
      isInLoad |= isLoading;
    } else if (innermost->purpose != Purpose::StepAside) {
      // A load that is waiting has stepped aside before, and has to wait for its turn again.
      if (isLoading && !other.isWaiting) return false;
      isAnyRunning |= &other == innermost && !other.isWaiting;
      isAnyAhead |= &other == innermost && other.isWaiting && other.ticket < entry.ticket;
    }
  }
  if (isAnyAhead && !isInLoad) return false;
  if (!isAnyRunning) {
    return (latest_ == entry.model && !isMixed_) || putInForce(lock, inSession, entry.model, false);
  }
  if (entry.purpose == Purpose::Load) return false;
  if (latest_ == entry.model) return true;
  if (!std::exchange(mayJoin, false)) return false;
  return putInForce(lock, inSession, entry.model, true);
}

bool ModelGate::putInForce(Lock& lock, const Switch& inSession, std::uint64_t model, bool joins) {
  isSwitching_ = true;
  lock.unlock();
  bool isInForce = false;
  const std::exception_ptr error = catchAll([&] { isInForce = inSession(model, joins); });
  lock.lock();
  isSwitching_ = false;
  changed_.notify_all();
  if (error || isInForce) {
    latest_ = error ? 0 : model;
    isMixed_ = joins || error;
  }
  if (error) std::rethrow_exception(error);
  return isInForce;
}

ModelGate::Entry* ModelGate::find(std::uint64_t ticket) noexcept {
  const auto found = std::ranges::find(entries_, ticket, &Entry::ticket);
  return found != entries_.end() ? &*found : nullptr;
}

ModelGate::Entry* ModelGate::innermostOf(const Seat* seat) noexcept {
  const auto found = std::ranges::find(entries_.rbegin(), entries_.rend(), seat, &Entry::seat);
  return found != entries_.rend() ? &*found : nullptr;
}

}  // namespace pyplex::detail
