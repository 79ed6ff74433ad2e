// Thread-local storage, keys and pthread_once for loaded code. pthread_create is in teardown/.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include <climits>

#include "loader/libc/process_state.h"
#include "loader/tls/keys.h"
#include "loader/tls/unwind_guard.h"

namespace pyplex::loader::detail {
namespace {

int atThreadExit(ProcessState& process, void (*function)(void*), void* argument,
                 void* library) noexcept try {
  LoadedObject* owner = process.links.index.findByAddress(library);
  std::atomic<std::size_t>* pending = owner ? &owner->pendingDestructors : nullptr;
  auto& destructors = currentThread().destructors;
  // A thread that outlives many namespaces would otherwise keep those of them all.
  if (destructors.size() == destructors.capacity()) {
    std::erase_if(destructors, [](const auto& each) { return each.gate->isClosed(); });
  }
  destructors.push_back({function, argument, &process.gate, pending});
  if (pending) pending->fetch_add(1, std::memory_order_relaxed);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

int createC11Key(DestructorGate& gate, tss_t* key, tss_dtor_t destructor) noexcept {
  return createKey(gate, key, destructor) == 0 ? thrd_success : thrd_error;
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

void addThreadOverrides(OverrideTable& table, ProcessState& process) {
  table.add({"__tls_get_addr"}, plain(pyplexTlsGetAddr));
  table.add({"__cxa_thread_atexit_impl"}, withContext<atThreadExit>(process));
  table.add({"pthread_key_create", "__pthread_key_create"}, withContext<createKey>(process.gate));
  table.add({"pthread_key_delete", "tss_delete"}, plain(deleteKey));
  table.add({"pthread_getspecific", "__pthread_getspecific", "tss_get"}, plain(getKeyValue));
  table.add({"pthread_setspecific", "__pthread_setspecific"}, plain(setKeyValue));
  table.add({"tss_create"}, withContext<createC11Key>(process.gate));
  table.add({"tss_set"}, plain(setC11KeyValue));
  table.add({"pthread_once", "__pthread_once"}, plain(runOnce));
}

}  // namespace pyplex::loader::detail
