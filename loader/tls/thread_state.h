// What the loader keeps for each thread. It appears on first use, so threads that are older than a
// load need no visit, and goes when the thread ends, through the loader's only pthread key.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

namespace pyplex::loader::detail {

class LoadedObject;
class NamespaceState;
struct StartedThread;
struct ThreadCache;
struct UnwindGuard;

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
    NamespaceState* space;
    LoadedObject* pinned;  // may be null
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
  int millisecondsAtGates = 0;
  /// The namespace's code runs on, and may still point into this thread's blocks.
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
  /// Of the private heap that this thread allocated from last, or null.
  ThreadCache* cache;
};

extern "C" {
[[gnu::tls_model("initial-exec"),
  gnu::visibility("hidden")]] extern __thread ThreadTable pyplexThread;
}

/// See setNewThreadHook.
inline std::atomic<void (*)() noexcept> newThreadHook{nullptr};

/// Takes the loader's pthread key if it has none yet. Throws LoadError.
void reserveThreadKey();

/// Throws std::bad_alloc.
ThreadState& currentThread();

/// Gives this thread's cache, if it has one, back to its heap.
void returnThreadCache() noexcept;

/// Runs one of this thread's destructors, unless a gate of the namespace is closed to it.
void runThroughGates(NamespaceState& space, void (*destructor)(void*), void* argument,
                     LoadedObject* pinned = nullptr);

/// Runs this thread's thread_local destructors for one namespace, or for all if it is null.
void runThreadDestructors(const NamespaceState* space);

}  // namespace pyplex::loader::detail
