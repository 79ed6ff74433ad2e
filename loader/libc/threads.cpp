// Threads, thread-local storage, keys and pthread_once for loaded code.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "loader/libc/overrides.h"
#include "loader/namespace_state.h"
#include "loader/tls/keys.h"
#include "loader/tls/unwind_guard.h"

namespace pyplex::loader::detail {
namespace {

// Not noexcept: pthread_exit may unwind through it.
void* runThread(void* context) {
  auto& thread = *static_cast<StartedThread*>(context);
  try {
    currentThread().started = &thread;
  } catch (const std::bad_alloc&) {
    thread.space->teardown.pin("the end of a thread cannot be seen");
  }
  if (setjmp(thread.exitPoint) != 0) return nullptr;
  return thread.routine(thread.argument);
}

// CPython parks a daemon thread here for good once it has finalised, which would keep the memory.
// So a release ends such a thread, with none of its code run. A guest has no signal to wait for.
int pauseThread(NamespaceState& space) {
  ThreadState* state = pyplexThread.state;
  if (!state || !state->started || state->started->space != &space ||
      !space.signals.signalsAreVirtual()) {
    return pause();
  }
  while (!space.isReleasing()) {
    if (usleep(20'000) != 0) return -1;
  }
  state->destructors.clear();
  state->keyValues.clear();
  longjmp(state->started->exitPoint, 1);
}

int createThread(NamespaceState& space, pthread_t* result, const pthread_attr_t* attributes,
                 void* (*routine)(void*), void* argument) noexcept try {
  StartedThread& thread = space.teardown.addThread({&space, routine, argument});
  const int error = pthread_create(result, attributes, runThread, &thread);
  if (error != 0) space.endThread(thread);
  return error;
} catch (const std::bad_alloc&) {
  return EAGAIN;
}

int atThreadExit(NamespaceState& space, void (*function)(void*), void* argument,
                 void* library) noexcept try {
  LoadedObject* owner = space.index.findByAddress(library);
  auto& destructors = currentThread().destructors;
  // A thread that outlives many namespaces would otherwise keep those of them all.
  if (destructors.size() == destructors.capacity()) {
    std::erase_if(destructors, [](const auto& each) { return each.space->exitGate.isClosed(); });
  }
  destructors.push_back({function, argument, &space, owner});
  if (owner) owner->pendingDestructors.fetch_add(1, std::memory_order_relaxed);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

int createC11Key(NamespaceState& space, tss_t* key, tss_dtor_t destructor) noexcept {
  return createKey(space, key, destructor) == 0 ? thrd_success : thrd_error;
}

int setC11KeyValue(tss_t key, void* value) noexcept {
  return setKeyValue(key, value) == 0 ? thrd_success : thrd_error;
}

// glibc's values. Its bits above these two count forks; we keep the running process's id there.
constexpr int kOnceRunning = 1;
constexpr int kOnceDone = 2;

void finishOnce(pthread_once_t* control, int state) {
  __atomic_store_n(control, state, __ATOMIC_RELEASE);
  syscall(SYS_futex, control, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

// std::call_once lets its function throw, and glibc's pthread_once then cleans up with the host's
// libgcc: see unwind_guard.h.
int runOnce(pthread_once_t* control, void (*function)()) {
  int state = __atomic_load_n(control, __ATOMIC_ACQUIRE);
  while (!(state & kOnceDone)) {
    // A call that was running in the parent of a fork will never finish here, so it does not count.
    const int runningHere = getpid() << 2 | kOnceRunning;
    if (state == runningHere) {
      syscall(SYS_futex, control, FUTEX_WAIT_PRIVATE, state, nullptr, nullptr, 0);
      state = __atomic_load_n(control, __ATOMIC_ACQUIRE);
    } else if (__atomic_compare_exchange_n(control, &state, runningHere, false, __ATOMIC_ACQUIRE,
                                           __ATOMIC_ACQUIRE)) {
      callWithCleanup([function] { function(); }, [control] { finishOnce(control, 0); });
      finishOnce(control, kOnceDone);
      break;
    }
  }
  return 0;
}

}  // namespace

OverrideTable threadOverrides() {
  return {
      plain("__tls_get_addr", pyplexTlsGetAddr),
      withCaller<createThread>("pthread_create"),
      withCaller<pauseThread>("pause"),
      withCaller<atThreadExit>("__cxa_thread_atexit_impl"),
      withCaller<createKey>("pthread_key_create"),
      withCaller<createKey>("__pthread_key_create"),
      plain("pthread_key_delete", deleteKey),
      plain("pthread_getspecific", getKeyValue),
      plain("__pthread_getspecific", getKeyValue),
      plain("pthread_setspecific", setKeyValue),
      plain("__pthread_setspecific", setKeyValue),
      withCaller<createC11Key>("tss_create"),
      plain("tss_delete", deleteKey),
      plain("tss_get", getKeyValue),
      plain("tss_set", setC11KeyValue),
      plain("pthread_once", runOnce),
      plain("__pthread_once", runOnce),
  };
}

}  // namespace pyplex::loader::detail
