// The loader's own kinds of lock. docs/internals/locks.md has the order of all its locks.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <mutex>

namespace pyplex::loader::detail {

/// Unlike std::recursive_mutex, it knows its owner by pthread_self(), which survives a fork.
class RecursiveLock {
 public:
  void lock();
  bool try_lock();
  /// For a lock whose holder may be waiting for this thread, or may have ended.
  bool lockWithin(int milliseconds);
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

/// On this thread. A signal handler may call it.
void blockAllSignals(sigset_t* previous = nullptr) noexcept;

/// Holds the one lock over every namespace's signal handlers. A signal handler may take it, because
/// its holder has all signals blocked. Meanwhile, touch no memory of loaded code's, which may
/// fault.
class SignalLock {
 public:
  SignalLock() noexcept;
  SignalLock(const SignalLock&) = delete;
  ~SignalLock();

 private:
  sigset_t mask_;
};

/// A process-wide object that is never destroyed, since loaded code may run during and after exit.
template <typename T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

}  // namespace pyplex::loader::detail
