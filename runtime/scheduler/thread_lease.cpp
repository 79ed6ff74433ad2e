#include "runtime/scheduler/thread_lease.h"

#include <pthread.h>
#include <pyplex/errors.h>

#include <algorithm>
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

InterpreterSession ThreadLease::adopt(Scheduler& scheduler, Slot& slot) {
  try {
    ThreadLease& lease = of(slot);
    if (lease.activate(true)) scheduler.pool().release(slot);
    return Access::makeSession(lease);
  } catch (...) {
    scheduler.pool().release(slot);
    throw;
  }
}

bool ThreadLease::activate(bool hasSlot) noexcept {
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(state, (state + kOneSession) | (hasSlot ? kHasSlot : 0),
                                       std::memory_order_acq_rel)) {
  }
  if (state < kOneSession) runsHere_ = worker_->runsOnCaller() && !ThreadRecord::ended;
  std::vector<ThreadLease*>& active = ThreadRecord::current->active;
  if (active.empty() || active.back() != this) {
    std::erase(active, this);
    active.push_back(this);
  }
  return (state & kHasSlot) != 0;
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
  // The slot goes back first, while this session still keeps this object and the pool alive.
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  for (;;) {
    const bool returnsSlot = state < 2 * kOneSession && (state & kHasSlot) != 0;
    const std::uint32_t next = state - (returnsSlot ? kHasSlot : kOneSession);
    if (!state_.compare_exchange_weak(state, next, std::memory_order_acq_rel)) continue;
    state = next;
    if (!returnsSlot) break;
    worker_->scheduler().pool().release(worker_->slot());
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

ThreadLease* ThreadLease::find(const Scheduler& scheduler) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  return record->findActive([&](const Worker& held) { return &held.scheduler() == &scheduler; });
}

std::size_t ThreadLease::preferredIndex() noexcept {
  const ThreadRecord* record = ThreadRecord::current;
  return record != nullptr && record->latest != nullptr ? record->latest->worker_->index() : 0;
}

Value ThreadLease::run(Operation operation, ArgumentEncoder& arguments) const {
  if (operation.model == 0) operation.model = loadingModel;
  if (isInsideInterpreter()) return worker_->call(operation, arguments, Engine::Entry::Nested);
  if (runsHere_) return worker_->call(operation, arguments, Engine::Entry::TopLevel);
  // Without a deadline, wait() returns only once the work has ended or has been stopped by a crash,
  // so the work may borrow.
  const auto work = [&](ThreadLease& there, PyplexInterruptTarget*) {
    return there.worker().call(operation, arguments, Engine::Entry::Nested);
  };
  return ScheduledCall::start(worker_->scheduler(), {.work = work, .worker = worker_.get()})
      ->wait();
}

CallbackScope::CallbackScope(Worker& worker) : lease_(ThreadLease::of(worker.slot())) {
  lease_.activate(false);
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
