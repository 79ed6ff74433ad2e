#include "runtime/scheduler/thread_lease.h"

#include <pthread.h>
#include <pyplex/errors.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/engine/object_ref.h"
#include "runtime/scheduler/scheduled_call.h"
#include "runtime/scheduler/scheduler.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex::detail {

/// One thread's leases.
struct ThreadLease::ThreadRecord {
  std::vector<ThreadLease*> all;
  /// Those that had a session when last seen, the latest last. It has room for all of them.
  std::vector<ThreadLease*> active;
  ThreadLease* latest = nullptr;
  int exitRounds = 0;

  // Neither has a destructor, so a thread_local's own destructor may still use pyplex.
  static thread_local ThreadRecord* current;
  static thread_local bool ended;

  static pthread_key_t exitKey() {
    static const pthread_key_t key = [] {
      pthread_key_t created{};
      if (pthread_key_create(&created, onThreadExit) != 0) {
        throw Error("pyplex needs a pthread key, and the process has used them all");
      }
      return created;
    }();
    return key;
  }

  static ThreadRecord& get() {
    if (current == nullptr) {
      auto record = std::make_unique<ThreadRecord>();
      if (pthread_setspecific(exitKey(), record.get()) != 0) throw std::bad_alloc();
      current = record.release();
    }
    return *current;
  }

  /// Other destructors of this thread, the host's or torch's, may still enter Python with the
  /// thread states that this releases. Setting the key again makes glibc call it again after them.
  static void onThreadExit(void* pointer) {
    auto* record = static_cast<ThreadRecord*>(pointer);
    if (record->exitRounds++ == 0 && pthread_setspecific(exitKey(), record) == 0) return;
    current = nullptr;
    ended = true;
    for (ThreadLease* lease : record->all) lease->abandon();
    delete record;
  }

  template <typename Predicate>
  ThreadLease* findActive(Predicate matches) noexcept {
    for (std::size_t i = active.size(); i-- > 0;) {
      ThreadLease* lease = active[i];
      if (!lease->isActive()) {
        active.erase(active.begin() + static_cast<std::ptrdiff_t>(i));
      } else if (matches(*lease->worker_)) {
        return lease;
      }
    }
    return nullptr;
  }

  void forgetClosedInterpreters() noexcept {
    const auto kept = std::partition(all.begin(), all.end(), [](const ThreadLease* lease) {
      return lease->isActive() || !lease->worker_->hasFinished();
    });
    for (auto lease = kept; lease != all.end(); ++lease) {
      std::erase(active, *lease);
      (*lease)->abandon();
    }
    all.erase(kept, all.end());
    latest = nullptr;
  }
};

thread_local ThreadLease::ThreadRecord* ThreadLease::ThreadRecord::current = nullptr;
thread_local bool ThreadLease::ThreadRecord::ended = false;

ThreadLease& ThreadLease::of(Slot& slot) {
  ThreadRecord& record = ThreadRecord::get();
  const auto matches = [&](const ThreadLease* lease) { return &lease->worker_->slot() == &slot; };
  if (record.latest != nullptr && matches(record.latest)) return *record.latest;
  const auto found = std::find_if(record.all.begin(), record.all.end(), matches);
  if (found != record.all.end()) return *(record.latest = *found);

  std::shared_ptr<Worker> worker = slot.worker.lock();
  if (!worker) throwShutdown();
  record.forgetClosedInterpreters();
  record.all.reserve(record.all.size() + 1);
  record.active.reserve(record.all.size() + 1);
  record.latest = record.all.emplace_back(new ThreadLease(std::move(worker)));
  return *record.latest;
}

ThreadLease::ThreadLease(std::shared_ptr<Worker> worker) noexcept
    : worker_(std::move(worker)), seat_(worker_->slot().seats.data()) {}

InterpreterSession ThreadLease::adopt(Scheduler& scheduler, Seat& seat) {
  try {
    ThreadLease& lease = of(*seat.slot);
    if (lease.activate(&seat)) scheduler.pool().release(seat);
    return Access::makeSession(lease);
  } catch (...) {
    scheduler.pool().release(seat);
    throw;
  }
}

bool ThreadLease::activate(Seat* leased) noexcept {
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(state, (state + kOneSession) | (leased ? kHasSeat : 0),
                                       std::memory_order_acq_rel)) {
  }
  if (leased && (state & kHasSeat) == 0) seat_.store(leased, std::memory_order_relaxed);
  if (state < kOneSession) runsHere_ = worker_->runsOnCaller() && !ThreadRecord::ended;
  std::vector<ThreadLease*>& active = ThreadRecord::current->active;
  if (active.empty() || active.back() != this) {
    std::erase(active, this);
    active.push_back(this);
  }
  return (state & kHasSeat) != 0;
}

bool ThreadLease::isActive() const noexcept {
  return state_.load(std::memory_order_acquire) >= kOneSession;
}

InterpreterSession ThreadLease::share() {
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  do {
    if (state < kOneSession) throw SessionError("another thread has ended this thread's session");
  } while (!state_.compare_exchange_weak(state, state + kOneSession, std::memory_order_acq_rel));
  return Access::makeSession(*this);
}

void ThreadLease::release() noexcept {
  // The seat goes back first, while this session still keeps this object and the pool alive.
  std::uint32_t state = state_.load(std::memory_order_acquire);
  for (;;) {
    // Read first, since the thread may take another seat as soon as it has none.
    Seat& held = seat();
    const bool returnsSeat = state < 2 * kOneSession && (state & kHasSeat) != 0;
    const std::uint32_t next = state - (returnsSeat ? kHasSeat : kOneSession);
    if (!state_.compare_exchange_weak(state, next, std::memory_order_acq_rel)) continue;
    state = next;
    if (!returnsSeat) break;
    worker_->scheduler().pool().release(held);
  }
  if (state == 0) delete this;
}

void ThreadLease::abandon() noexcept {
  if (threadState_ != nullptr)
    worker_->releaseLater({PyplexGarbageKind::ThreadState, threadState_});
  if (state_.fetch_sub(kThreadAlive, std::memory_order_acq_rel) == kThreadAlive) delete this;
}

ThreadLease* ThreadLease::find(const Engine& engine) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  return record->findActive([&](const Worker& held) { return &held == &engine; });
}

ThreadLease* ThreadLease::find(const Seat& seat) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  ThreadLease* lease =
      record->findActive([&](const Worker& held) { return &held.slot() == seat.slot; });
  return lease != nullptr && &lease->seat() == &seat ? lease : nullptr;
}

ThreadLease* ThreadLease::find(const Scheduler& scheduler) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  return record->findActive([&](const Worker& held) { return &held.scheduler() == &scheduler; });
}

std::size_t ThreadLease::preferredIndex() noexcept {
  const ThreadRecord* record = ThreadRecord::current;
  return record != nullptr && record->latest != nullptr ? record->latest->worker_->index() : 0;
}

template <typename Action>
Value ThreadLease::onItsThread(const Action& action) const {
  if (isInsideInterpreter()) return action(*this, Engine::Entry::Nested);
  if (runsHere_) return action(*this, Engine::Entry::TopLevel);
  // Without a deadline, wait() returns only once the work has ended or has been stopped by a crash,
  // so the work may borrow.
  const auto work = [&](ThreadLease& there, PyplexInterruptTarget*) {
    return action(there, Engine::Entry::Nested);
  };
  return ScheduledCall::start(worker_->scheduler(), {.work = work, .seat = &seat()})->wait();
}

Value ThreadLease::run(Operation operation, ArgumentEncoder& arguments) const {
  if (operation.model == 0) operation.model = loadingModel;
  // With several sessions, the gate changes the settings and the bridge must not.
  const std::uint64_t gated = worker_->hasSeveralSessions() ? std::exchange(operation.model, 0) : 0;
  return onItsThread([&](const ThreadLease& lease, Engine::Entry entry) {
    const ModelGate::Pass pass = lease.passGate(gated, ModelGate::Purpose::Call);
    // Before, in case it throws, and after, in case it is long.
    lease.worker().noteUse();
    Value result = lease.worker().call(operation, arguments, entry);
    lease.worker().noteUse();
    return result;
  });
}

void ThreadLease::requireSeat() const {
  if (worker_->replicasOfEach() == 1 || hasSeat()) return;
  throw SessionError(
      "a thread that Python started has none of the interpreter's several sessions, so a host "
      "function on it can call a model only with callAsync");
}

ModelGate::Pass ThreadLease::passGate(std::uint64_t model, ModelGate::Purpose purpose) const {
  if (!worker_->hasSeveralSessions() || !hasSeat() || worker_->host().inForkedChild()) return {};
  // A late call of this session may need the gate, and the load's work would queue behind it.
  if (purpose == ModelGate::Purpose::Load) {
    onItsThread([](const ThreadLease&, Engine::Entry) { return Value(); });
  }
  const auto inSession = [this](std::uint64_t next, bool joins) {
    const auto put = [&](const ThreadLease&, Engine::Entry entry) {
      ArgumentEncoder arguments(*worker_);
      arguments.add(static_cast<std::int64_t>(next)).add(joins);
      return worker_->call({.method = "put_settings_in_force"}, arguments, entry);
    };
    return onItsThread(put).toBool();
  };
  return {worker_->gate(), seat(), inSession, model, purpose, interruptTarget};
}

CallbackScope::CallbackScope(Worker& worker) : lease_(ThreadLease::of(worker.slot())) {
  lease_.activate(nullptr);
  ++lease_.callbackDepth_;
}

CallbackScope::~CallbackScope() {
  --lease_.callbackDepth_;
  lease_.release();
}

ThreadLease& leaseOf(const InterpreterSession& session) {
  ThreadLease* lease = Access::lease(session);
  if (lease == nullptr) throw SessionError("the session has been moved from");
  // A host function may use its caller's session, whichever thread Python runs it on.
  ThreadLease* own = ThreadLease::find(lease->worker());
  if (own != lease && (own == nullptr || !own->isInsideInterpreter())) {
    throw SessionError("a session can be used only by the thread that acquired it");
  }
  return *own;
}

ThreadLease& leaseFor(const Obj& object) {
  if (!object) throw InvalidArgument("the Obj refers to nothing");
  const Engine& engine = Access::ref(object)->engine();
  if (ThreadLease* lease = ThreadLease::find(engine)) return *lease;
  if (Worker::of(object).hasFinished()) engine.throwClosed();
  throw SessionError("the Obj belongs to interpreter " + std::to_string(engine.index()) +
                     ", on which this thread holds no session");
}

}  // namespace pyplex::detail
