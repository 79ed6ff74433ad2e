#include "loader/support/locks.h"

#include <new>

namespace pyplex::loader::detail {
namespace {

constinit std::mutex theProcessMutex;

[[gnu::constructor]] void holdProcessMutexAcrossForks() {
  const auto unlock = [] { theProcessMutex.unlock(); };
  pthread_atfork([] { theProcessMutex.lock(); }, unlock, unlock);
}

}  // namespace

std::mutex& processMutex() { return theProcessMutex; }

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

void RecursiveLock::unlock() {
  if (--depth_ > 0) return;
  owner_.store(pthread_t{}, std::memory_order_relaxed);
  mutex_.unlock();
}

void RecursiveLock::repairAfterFork() {
  if (owner_.load(std::memory_order_relaxed) != pthread_self()) new (this) RecursiveLock;
}

}  // namespace pyplex::loader::detail
