// Running operations in an interpreter, and releasing what the host has dropped.

#include "runtime/instance.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/message.h"
#include "runtime/object_ref.h"

namespace pyplex::detail {
namespace {

/// How long garbage waits for an operation to take it along, before the main thread is woken.
constexpr std::chrono::milliseconds kSweepDelay{10};
constexpr std::size_t kMostSpareGarbage = 4096;

}  // namespace

/// Holds the GIL, and keeps Python from being finalised. The thread must have a Hold.
class Instance::Entry {
 public:
  /// After close(), only a `nested` entry gets in, and only while others are still inside.
  Entry(Instance& instance, bool nested) : instance_(instance) {
    std::uint32_t entries = instance.entries_.load(std::memory_order_relaxed);
    do {
      if (nested ? entries == kClosed : entries >= kClosed) throwShutdown();
    } while (!instance.entries_.compare_exchange_weak(entries, entries + 1));
    void* newThreadState = nullptr;
    entry_ = instance.bridge_->enter(&newThreadState);
    if (newThreadState != nullptr) Hold::keepThreadState(instance, newThreadState);
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    instance_.bridge_->leave(entry_);
    if (instance_.entries_.fetch_sub(1) == kClosed + 1) {
      const std::lock_guard lock(instance_.mutex_);
      instance_.changed_.notify_all();
    }
  }

 private:
  Instance& instance_;
  int entry_ = 0;
};

bool Instance::runsOnCaller() const noexcept {
  // OpenMP keeps a team for each thread that starts parallel work, so callers would multiply them.
  return !core_->options().runOnMainThread && settings_.computeThreads() == 1;
}

Value Instance::run(const Hold& hold, const Operation& operation, Message& arguments) {
  if (hold.runsHere()) return runHere(operation, arguments, hold.isGuest());
  auto task = std::make_shared<std::packaged_task<Value()>>([&] {
    const Guest guest(*this);
    return runHere(operation, arguments, false);
  });
  std::future<Value> result = task->get_future();
  if (!post([task = std::move(task)] { (*task)(); })) throwShutdown();
  return result.get();
}

Value Instance::runHere(const Operation& operation, Message& arguments, bool nested) {
  if (registrationsApplied_.load(std::memory_order_acquire) != core_->registry().version()) {
    applyRegistrations();
  }
  const ThreadSettings::Scope settings(settings_);
  const Entry entry(*this, nested);
  releaseGarbage();
  return callBridge(operation, arguments);
}

Value Instance::callBridge(const Operation& operation, Message& arguments) {
  const PyplexCall call{operation.target != nullptr ? operation.target->pointer() : nullptr,
                        operation.method.data(),
                        operation.method.size(),
                        arguments.arguments(),
                        operation.gradients,
                        operation.wantObject,
                        operation.interruptTarget};
  Reply reply(*this, &arguments);
  bridge_->call(&call, reply.receiver());
  return reply.take();
}

void Instance::applyRegistrations() {
  const std::lock_guard lock(registrationMutex_);
  const Entry entry(*this, true);
  for (const auto& registration : core_->registry().since(registrationsApplied_.load())) {
    Message arguments(*this);
    arguments.addText(registration->module);
    if (registration->function) {
      arguments.addText(registration->name).addFunction(registration->function);
    } else {
      arguments.addText(registration->source);
    }
    try {
      callBridge({.method = registration->function ? "register_function" : "register_source"},
                 arguments);
    } catch (const PythonError& error) {
      // It must not fail this call, which is someone else's, and every later one.
      core_->log({LogLevel::Error, index(), "pyplex",
                  "cannot register in '" + registration->module + "': " + error.what()});
    }
    registrationsApplied_.store(registration->version, std::memory_order_release);
  }
}

void Instance::interrupt(PyplexInterruptTarget& target) {
  const Guest guest(*this);
  const Entry entry(*this, true);
  bridge_->interrupt(&target);
}

void Instance::discard(PyplexGarbage garbage) noexcept {
  if (core_->home().wasLeft()) return;
  try {
    const std::lock_guard lock(mutex_);
    if (finalizing_) return;
    garbage_.push_back(garbage);
    hasGarbage_.store(true, std::memory_order_relaxed);
    if (!sweepScheduled_) scheduleSweep();
  } catch (const std::bad_alloc&) {
    // Leaking the object is the only safe thing left to do.
    return;
  }
}

void Instance::scheduleSweep() {
  core_->timer().schedule(base::fromNow(kSweepDelay), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->sweepIfIdle();
  });
  sweepScheduled_ = true;
  releasedSinceSweep_ = false;
}

void Instance::sweepIfIdle() noexcept {
  try {
    const std::lock_guard lock(mutex_);
    sweepScheduled_ = false;
    if (garbage_.empty()) return;
    // A busy interpreter needs no help, and its main thread would only contend for the GIL.
    if (releasedSinceSweep_) return scheduleSweep();
    sweepScheduled_ = post([this] {
      {
        const std::lock_guard sweeping(mutex_);
        sweepScheduled_ = false;
      }
      try {
        const Guest guest(*this);
        const Entry entry(*this, false);
        releaseGarbage();
      } catch (const std::exception&) {
        // The interpreter is closing, and releases the garbage as it does.
        return;
      }
    });
  } catch (const std::bad_alloc&) {
    // The next operation releases it.
    return;
  }
}

void Instance::releaseGarbage() noexcept {
  if (!hasGarbage_.load(std::memory_order_relaxed)) return;
  std::vector<PyplexGarbage> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(garbage_);
    hasGarbage_.store(false, std::memory_order_relaxed);
    releasedSinceSweep_ = true;
  }
  bridge_->release(batch.data(), batch.size());
  const auto isReplica = [](PyplexGarbage item) { return item.kind == PyplexGarbageKind::Replica; };
  if (std::any_of(batch.begin(), batch.end(), isReplica)) namespace_->trim();
  // With its room back, discard() seldom allocates, which is when it could leak.
  batch.clear();
  const std::lock_guard lock(mutex_);
  if (garbage_.empty() && batch.capacity() <= kMostSpareGarbage) garbage_.swap(batch);
}

Obj Instance::findReplica(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = replicas_.find(id);
  return found != replicas_.end() ? found->second : Obj();
}

Obj Instance::keepReplica(std::uint64_t id, Obj replica) {
  Access::ref(replica)->markAsReplica();
  const std::lock_guard lock(mutex_);
  if (entries_.load() >= kClosed) return replica;
  return replicas_.try_emplace(id, replica).first->second;
}

void Instance::dropReplica(std::uint64_t id) noexcept {
  // Declared first, because dropping the replica takes the lock.
  decltype(replicas_)::node_type dropped;
  const std::lock_guard lock(mutex_);
  dropped = replicas_.extract(id);
}

}  // namespace pyplex::detail
