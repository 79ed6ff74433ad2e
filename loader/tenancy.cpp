#include "loader/tenancy.h"

namespace pyplex::loader::detail {

StartedThread& Tenancy::addThread(const StartedThread& thread) {
  const std::lock_guard lock(mutex_);
  return threads_.emplace_back(thread);
}

bool Tenancy::removeHost() noexcept {
  const std::lock_guard lock(mutex_);
  hostHasLeft_ = true;
  return threads_.empty();
}

bool Tenancy::removeThread(const StartedThread& thread) noexcept {
  const std::lock_guard lock(mutex_);
  threads_.remove_if([&](const StartedThread& each) { return &each == &thread; });
  return hostHasLeft_ && threads_.empty();
}

bool Tenancy::hasThreads() const noexcept {
  const std::lock_guard lock(mutex_);
  return !threads_.empty();
}

bool Tenancy::markEnding(StartedThread& thread) noexcept {
  const std::lock_guard lock(mutex_);
  thread.ending = true;
  return hostHasLeft_;
}

std::vector<const void*> Tenancy::threadRoutines() const {
  std::vector<const void*> routines;
  const std::lock_guard lock(mutex_);
  for (const StartedThread& thread : threads_) {
    if (!thread.ending) routines.push_back(reinterpret_cast<const void*>(thread.routine));
  }
  return routines;
}

}  // namespace pyplex::loader::detail
