#include "loader/tls/thread_state.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "loader/namespace_state.h"
#include "loader/tls/keys.h"

namespace pyplex::loader::detail {

extern "C" {
[[gnu::tls_model("initial-exec")]] __thread ThreadTable pyplexThread;
}

namespace {

pthread_key_t threadKey();

// glibc calls key destructors in rounds. We keep the state for a second round, so that those of the
// host's destructors that call into a namespace still find their thread's variables.
void onThreadExit(void* value) {
  auto* state = static_cast<ThreadState*>(value);
  do {
    runThreadDestructors(nullptr);
    runKeyDestructors(*state);
  } while (!state->destructors.empty());
  if (state->started && !state->exiting) state->started->space->prepareThreadEnd(*state->started);
  if (!std::exchange(state->exiting, true) && pthread_setspecific(threadKey(), state) == 0) return;
  returnThreadCache();
  const StartedThread* started = state->started;
  pyplexThread = {};
  if (state->skippedADestructor) {
    for (ThreadState::OwnedBlock& block : state->ownedBlocks) std::ignore = block.memory.release();
  }
  delete state;
  if (started) started->space->endThread(*started);
}

pthread_key_t threadKey() {
  static const pthread_key_t key = [] {
    pthread_key_t created;
    if (pthread_key_create(&created, onThreadExit) != 0) {
      throw LoadError("cannot create a namespace: the process has no pthread key left");
    }
    return created;
  }();
  return key;
}

}  // namespace

void reserveThreadKey() { threadKey(); }

ThreadState& currentThread() {
  if (!pyplexThread.state) {
    auto state = std::make_unique<ThreadState>();
    if (pthread_setspecific(threadKey(), state.get()) != 0) throw std::bad_alloc();
    pyplexThread.state = state.release();
    if (const auto hook = newThreadHook.load()) hook();
  }
  return *pyplexThread.state;
}

void returnThreadCache() noexcept {
  ThreadCache* cache = std::exchange(pyplexThread.cache, nullptr);
  if (cache) cache->heap->returnCache(cache);
}

void runThroughGates(NamespaceState& space, void (*destructor)(void*), void* argument,
                     LoadedObject* pinned) {
  const auto run = [&] {
    space.exitGate.run([&] {
      destructor(argument);
      // Release, so that an unload which sees the count at zero comes after the destructor.
      if (pinned) pinned->pendingDestructors.fetch_sub(1, std::memory_order_release);
    });
  };
  ThreadState& thread = *pyplexThread.state;
  if (thread.started && thread.started->space == &space) return run();
  while (!space.visitorGate.run(run)) {
    // Whoever has closed it may be waiting for this thread.
    if (++thread.millisecondsAtGates > 1000) {
      thread.skippedADestructor = true;
      return;
    }
    usleep(1000);
  }
}

void runThreadDestructors(const NamespaceState* space) {
  if (!pyplexThread.state) return;
  auto& pending = pyplexThread.state->destructors;
  // A destructor may register others, so each turn starts from the end again.
  while (true) {
    const auto last = std::find_if(pending.rbegin(), pending.rend(), [&](const auto& destructor) {
      return !space || destructor.space == space;
    });
    if (last == pending.rend()) return;
    const ThreadState::Destructor destructor = *last;
    pending.erase(std::next(last).base());
    runThroughGates(*destructor.space, destructor.function, destructor.argument, destructor.pinned);
  }
}

}  // namespace pyplex::loader::detail
