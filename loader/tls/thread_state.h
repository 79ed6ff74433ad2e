// What the loader keeps for each thread. A thread creates it on first use, so a load need not
// touch existing threads. The destructor of the loader's only pthread key frees it.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "loader/tls/destructor_gate.h"

namespace pyplex::loader::detail {

struct ThreadCache;
struct UnwindGuard;

/// A thread that a namespace has started. The thread itself calls these as it ends.
struct StartedThread {
  /// Its thread-local destructors have run, and its TLS is still there.
  virtual void afterDestructors() noexcept = 0;
  /// Its TLS is gone, and it will run no more loaded code. This destroys the object.
  virtual void end() noexcept = 0;

  const DestructorGate* gate = nullptr;  // of that namespace

 protected:
  ~StartedThread() = default;
};

struct ThreadState {
  struct OwnedBlock {
    std::size_t module;
    std::unique_ptr<void, decltype(&std::free)> memory;
  };
  struct KeyValue {
    std::uint64_t generation = 0;
    void* value = nullptr;
  };
  /// The destructor of a thread_local variable.
  struct Destructor {
    void (*function)(void*);
    void* argument;
    DestructorGate* gate;
    std::atomic<std::size_t>* pending;  // its library's count, which holds off dlclose, or null
  };

  /// TLS blocks by module number, null where this thread has not used the module.
  std::vector<void*> blocks;
  std::vector<OwnedBlock> ownedBlocks;
  std::uint64_t unloadsSeen = 0;

  std::vector<KeyValue> keyValues;
  std::vector<Destructor> destructors;

  /// Null for a thread that no namespace has started.
  StartedThread* started = nullptr;

  std::string dlError;
  bool dlErrorPending = false;
  bool exiting = false;
  int millisecondsPaused = 0;
  /// The blocks are then leaked: the namespace lives on, and may still point into them.
  bool skippedADestructor = false;
};

/// The loader's own static TLS. It is small, because glibc has little to spare for a library that
/// is dlopen'ed. The assembly reads the first two words.
struct ThreadTable {
  void** blocks;
  std::size_t blockCount;
  ThreadState* state;
  /// The innermost callWithCleanup that this thread is in.
  UnwindGuard* guard;
  /// The cache of the private heap that this thread allocated from last, or null.
  ThreadCache* cache;
  /// The gate of the namespace that the host says it is calling on this thread, or null.
  const DestructorGate* visiting;
};

extern "C" {
[[gnu::tls_model("initial-exec"),
  gnu::visibility("hidden")]] extern __thread ThreadTable pyplexThread;
}

/// See setNewThreadHook.
inline std::atomic<void (*)() noexcept> newThreadHook{nullptr};

/// The loader's one key from glibc, which the first call creates. That call may throw LoadError.
pthread_key_t threadKey();

/// Throws std::bad_alloc.
ThreadState& currentThread();

/// Gives this thread's cache, if it has one, back to its heap.
void returnThreadCache() noexcept;

/// Runs one of this thread's destructors, unless its gate keeps this thread out.
void runDestructor(const ThreadState::Destructor& destructor);

/// Runs this thread's thread_local destructors behind one gate, or all of them if it is null.
void runThreadDestructors(const DestructorGate* gate);

}  // namespace pyplex::loader::detail
