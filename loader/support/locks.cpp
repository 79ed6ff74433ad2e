#include "loader/support/locks.h"

#include <unistd.h>

#include <new>

namespace pyplex::loader::detail {
namespace {

constinit std::mutex theProcessMutex;
constinit std::mutex theSignalMutex;

[[gnu::constructor]] void holdProcessMutexAcrossForks() {
  const auto unlock = [] { theProcessMutex.unlock(); };
  pthread_atfork([] { theProcessMutex.lock(); }, unlock, unlock);
}

// The thread that forks cannot hold it, since that thread may have signals unblocked.
[[gnu::constructor]] void freeSignalMutexAfterForks() {
  pthread_atfork(nullptr, nullptr, [] { new (&theSignalMutex) std::mutex; });
}

}  // namespace

std::mutex& processMutex() { return theProcessMutex; }

void blockAllSignals(sigset_t* previous) noexcept {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, previous);
}

SignalLock::SignalLock() noexcept {
  blockAllSignals(&mask_);
  theSignalMutex.lock();
}

SignalLock::~SignalLock() {
  theSignalMutex.unlock();
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

// Relaxed is enough for the owner: a thread can only read its own id there if it wrote it.
void RecursiveLock::lock() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) mutex_.lock();
  owner_.store(pthread_self(), std::memory_order_relaxed);
  ++depth_;
}

bool RecursiveLock::try_lock() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self() && !mutex_.try_lock()) return false;
  owner_.store(pthread_self(), std::memory_order_relaxed);
  ++depth_;
  return true;
}

bool RecursiveLock::lockWithin(int milliseconds) {
  for (int waited = 0; !try_lock(); ++waited) {
    if (waited == milliseconds) return false;
    usleep(1000);
  }
  return true;
}

void RecursiveLock::unlock() {
  if (--depth_ > 0) return;
  owner_.store(pthread_t{}, std::memory_order_relaxed);
  mutex_.unlock();
}

void RecursiveLock::repairAfterFork() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) new (this) RecursiveLock;
}

}  // namespace pyplex::loader::detail
