// The loader's locks, in the order in which a thread may take them:
//
// 1. A namespace's load lock (LinkMap::loadLock). Loaded code runs under it, and so does dlopen,
//    which takes glibc's own load lock.
// 2. Its ObjectIndex's iteration lock. Callbacks of dl_iterate_phdr run under it. One that loads a
//    library takes 1 after 2, and can deadlock with another thread's load, as it can under glibc.
// 3. Its table mutex (NamespaceState), which guards its small tables and is held across its forks.
// 4. The mutex of the list of heaps, then each Heap's; and processMutex(). Only the fork handlers
//    hold more than one of these.
//
// IntervalTimers has a mutex too, and takes none of the others under it. No loaded code runs under
// 3 or 4. Namespaces share only 4, which is never held for long, so they load in parallel.
#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace pyplex::loader::detail {

/// Unlike std::recursive_mutex, it knows its owner by pthread_self(), which survives a fork.
class RecursiveLock {
 public:
  void lock();
  bool try_lock();
  void unlock();

  /// For the child of a fork: frees the lock if a thread other than this one held it.
  void repairAfterFork();

 private:
  std::mutex mutex_;
  std::atomic<pthread_t> owner_{};
  int depth_ = 0;
};

/// Guards the loader's few process-wide tables. Hold it briefly, and call no loaded code and take
/// no other lock meanwhile. It is held across every fork, so a child finds the tables whole.
std::mutex& processMutex();

/// A process-wide object that is never destroyed, since loaded code may run during and after exit.
template <typename T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

}  // namespace pyplex::loader::detail
