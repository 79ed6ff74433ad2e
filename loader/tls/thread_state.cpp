#include "loader/tls/thread_state.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "loader/heap/heap.h"
#include "loader/support/errors.h"
#include "loader/tls/keys.h"

namespace pyplex::loader::detail {

extern "C" {
[[gnu::tls_model("initial-exec")]] __thread ThreadTable pyplexThread;
}

namespace {

// glibc calls key destructors in rounds. We keep the state for a second round, so that those of the
// host's destructors that call into a namespace still find their thread's variables.
void onThreadExit(void* value) {
  auto* state = static_cast<ThreadState*>(value);
  do {
    runThreadDestructors(nullptr);
    runKeyDestructors(*state);
  } while (!state->destructors.empty());
  if (state->started && !state->exiting) state->started->afterDestructors();
  if (!std::exchange(state->exiting, true) && pthread_setspecific(threadKey(), state) == 0) return;
  returnThreadCache();
  StartedThread* started = state->started;
  pyplexThread = {};
  if (state->skippedADestructor) {
    for (ThreadState::OwnedBlock& block : state->ownedBlocks) std::ignore = block.memory.release();
  }
  delete state;
  if (started) started->end();
}

}  // namespace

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

void runDestructor(const ThreadState::Destructor& destructor) {
  const auto call = [&] {
    destructor.function(destructor.argument);
    // Release, so that an unload which sees the count at zero comes after the destructor.
    if (destructor.pending) destructor.pending->fetch_sub(1, std::memory_order_release);
  };
  DestructorGate& gate = *destructor.gate;
  ThreadState& thread = *pyplexThread.state;
  if (thread.started && thread.started->gate == &gate) return gate.run(call);
  while (!gate.runOnHostThread(call)) {
    // The wait is bounded, since whoever has paused host threads may be joining this one.
    if (++thread.millisecondsPaused > 1000) {
      thread.skippedADestructor = true;
      return;
    }
    usleep(1000);
  }
}

void runThreadDestructors(const DestructorGate* gate) {
  if (!pyplexThread.state) return;
  auto& pending = pyplexThread.state->destructors;
  // A destructor may register others, so each turn starts from the end again.
  while (true) {
    const auto last = std::find_if(pending.rbegin(), pending.rend(), [&](const auto& destructor) {
      return !gate || destructor.gate == gate;
    });
    if (last == pending.rend()) return;
    const ThreadState::Destructor destructor = *last;
    pending.erase(std::next(last).base());
    runDestructor(destructor);
  }
}

}  // namespace pyplex::loader::detail
