#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {

StartedThread& Teardown::addThread(const StartedThread& thread) {
  const std::lock_guard lock(mutex_);
  return threads_.emplace_back(thread);
}

bool Teardown::removeHost() noexcept {
  const std::lock_guard lock(mutex_);
  hostHasLeft_ = true;
  return threads_.empty();
}

bool Teardown::removeThread(const StartedThread& thread) noexcept {
  const std::lock_guard lock(mutex_);
  threads_.remove_if([&](const StartedThread& each) { return &each == &thread; });
  return hostHasLeft_ && threads_.empty();
}

bool Teardown::hasThreads() const noexcept {
  const std::lock_guard lock(mutex_);
  return !threads_.empty();
}

bool Teardown::markEnding(StartedThread& thread) noexcept {
  const std::lock_guard lock(mutex_);
  thread.ending = true;
  return hostHasLeft_;
}

std::vector<const void*> Teardown::threadRoutines() const {
  std::vector<const void*> routines;
  const std::lock_guard lock(mutex_);
  for (const StartedThread& thread : threads_) {
    if (!thread.ending) routines.push_back(reinterpret_cast<const void*>(thread.routine));
  }
  return routines;
}

}  // namespace pyplex::loader::detail
