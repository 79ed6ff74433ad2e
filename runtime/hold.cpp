#include "runtime/hold.h"

#include <pthread.h>
#include <pyplex/errors.h>

#include <algorithm>
#include <vector>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/instance.h"

namespace pyplex::detail {

struct Hold::ThreadRecord {
  std::vector<Hold*> all;
  /// Those that had a session when last seen, the latest last. It has room for all of them.
  std::vector<Hold*> active;
  Hold* latest = nullptr;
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
  /// states that this gives up. So it asks to be called again, after them.
  static void onThreadExit(void* pointer) {
    auto* record = static_cast<ThreadRecord*>(pointer);
    if (record->exitRounds++ == 0 && pthread_setspecific(exitKey(), record) == 0) return;
    current = nullptr;
    ended = true;
    for (Hold* hold : record->all) hold->abandon();
    delete record;
  }

  template <typename Predicate>
  Hold* findActive(Predicate matches) noexcept {
    for (std::size_t i = active.size(); i-- > 0;) {
      Hold* hold = active[i];
      if (!hold->isActive()) {
        active.erase(active.begin() + static_cast<std::ptrdiff_t>(i));
      } else if (matches(*hold->instance_)) {
        return hold;
      }
    }
    return nullptr;
  }

  void forgetClosedInterpreters() noexcept {
    const auto kept = std::partition(all.begin(), all.end(), [](const Hold* hold) {
      return hold->isActive() || !hold->instance_->hasFinished();
    });
    for (auto hold = kept; hold != all.end(); ++hold) {
      std::erase(active, *hold);
      (*hold)->abandon();
    }
    all.erase(kept, all.end());
    latest = nullptr;
  }
};

thread_local Hold::ThreadRecord* Hold::ThreadRecord::current = nullptr;
thread_local bool Hold::ThreadRecord::ended = false;

Hold& Hold::of(Slot& slot) {
  ThreadRecord& record = ThreadRecord::get();
  const auto matches = [&](const Hold* hold) { return &hold->instance_->slot() == &slot; };
  if (record.latest != nullptr && matches(record.latest)) return *record.latest;
  const auto found = std::find_if(record.all.begin(), record.all.end(), matches);
  if (found != record.all.end()) return *(record.latest = *found);

  std::shared_ptr<Instance> instance = slot.instance.lock();
  if (!instance) throwShutdown();
  record.forgetClosedInterpreters();
  record.all.reserve(record.all.size() + 1);
  record.active.reserve(record.all.size() + 1);
  record.latest = record.all.emplace_back(new Hold(std::move(instance)));
  return *record.latest;
}

InterpreterSession Hold::adopt(Core& core, Slot& slot) {
  try {
    Hold& hold = of(slot);
    if (hold.activate(true)) core.pool().release(slot);
    return Access::makeSession(hold);
  } catch (...) {
    core.pool().release(slot);
    throw;
  }
}

bool Hold::activate(bool leased) noexcept {
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(state, (state + kOneSession) | (leased ? kLeased : 0),
                                       std::memory_order_acq_rel)) {
  }
  if (state < kOneSession) runsHere_ = instance_->runsOnCaller() && !ThreadRecord::ended;
  std::vector<Hold*>& active = ThreadRecord::current->active;
  if (active.empty() || active.back() != this) {
    std::erase(active, this);
    active.push_back(this);
  }
  return (state & kLeased) != 0;
}

bool Hold::isActive() const noexcept {
  return state_.load(std::memory_order_acquire) >= kOneSession;
}

InterpreterSession Hold::share() {
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  do {
    if (state < kOneSession) throw SessionError("another thread has ended this thread's session");
  } while (!state_.compare_exchange_weak(state, state + kOneSession, std::memory_order_acq_rel));
  return Access::makeSession(*this);
}

void Hold::release() noexcept {
  // The lease goes back first, while this session still keeps the hold and the pool alive.
  std::uint32_t state = state_.load(std::memory_order_relaxed);
  for (;;) {
    const bool returnsLease = state < 2 * kOneSession && (state & kLeased) != 0;
    const std::uint32_t next = state - (returnsLease ? kLeased : kOneSession);
    if (!state_.compare_exchange_weak(state, next, std::memory_order_acq_rel)) continue;
    state = next;
    if (!returnsLease) break;
    instance_->core().pool().release(instance_->slot());
  }
  if (state == 0) delete this;
}

void Hold::abandon() noexcept {
  if (threadState_ != nullptr) instance_->discard({PyplexGarbageKind::ThreadState, threadState_});
  if (state_.fetch_sub(kThreadAlive, std::memory_order_acq_rel) == kThreadAlive) delete this;
}

Hold* Hold::find(const Instance& instance) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  return record->findActive([&](const Instance& held) { return &held == &instance; });
}

Hold* Hold::find(const Core& core) noexcept {
  ThreadRecord* record = ThreadRecord::current;
  if (record == nullptr) return nullptr;
  return record->findActive([&](const Instance& held) { return &held.core() == &core; });
}

std::size_t Hold::preferredIndex() noexcept {
  const ThreadRecord* record = ThreadRecord::current;
  return record != nullptr && record->latest != nullptr ? record->latest->instance_->index() : 0;
}

void Hold::keepThreadState(Instance& instance, void* state) noexcept {
  if (Hold* hold = find(instance)) hold->threadState_ = state;
}

Guest::Guest(Instance& instance) : hold_(Hold::of(instance.slot())) {
  hold_.activate(false);
  ++hold_.guests_;
}

Guest::~Guest() {
  --hold_.guests_;
  hold_.release();
}

Hold& holdOf(const InterpreterSession& session) {
  Hold* hold = Access::hold(session);
  if (hold == nullptr) throw SessionError("the session has been moved from");
  // A host function may use its caller's session, whichever thread Python runs it on.
  Hold* own = Hold::find(hold->instance());
  if (own != hold && (own == nullptr || !own->isGuest())) {
    throw SessionError("a session can be used only by the thread that acquired it");
  }
  return *own;
}

}  // namespace pyplex::detail
