// The threads that a namespace starts, from pthread_create to their end.
#include <sys/syscall.h>
#include <unistd.h>

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {

int Teardown::createThread(Teardown& self, pthread_t* result, const pthread_attr_t* attributes,
                           void* (*routine)(void*), void* argument) noexcept try {
  std::unique_lock lock(self.mutex_);
  Thread& thread = self.threads_.emplace_back(self, routine, argument);
  lock.unlock();
  ++self.links_.threadsStarted;
  const int error = pthread_create(result, attributes, Thread::run, &thread);
  if (error != 0) thread.end();
  return error;
} catch (const std::bad_alloc&) {
  return EAGAIN;
}

// Not noexcept: pthread_exit may unwind through it.
void* Teardown::Thread::run(void* self) {
  auto& thread = *static_cast<Thread*>(self);
  thread.id = static_cast<pid_t>(syscall(SYS_gettid));
  thread.gate = &thread.owner.process_.gate;
  try {
    currentThread().started = &thread;
  } catch (const std::bad_alloc&) {
    thread.owner.pin("the end of a thread cannot be seen");
  }
  if (setjmp(thread.exitPoint) != 0) return nullptr;
  return thread.routine(thread.argument);
}

// Once CPython has finalised, it parks its daemon threads in pause() for ever, which would keep the
// memory. With virtual signals nothing could wake such a thread, so a release ends it instead, and
// runs none of its code.
int Teardown::pauseThread(Teardown& self) {
  if (!self.mayEndThisThread()) return pause();
  while (self.state_.load() == State::InUse) {
    if (usleep(20'000) != 0) return -1;
  }
  endThisThread();
}

// A daemon thread that waits for one of Python's locks, queues or events is in here, and nothing
// wakes it once CPython has finalised. So it looks up now and then.
int Teardown::waitForSemaphore(Teardown& self, sem_t* semaphore) {
  if (sem_trywait(semaphore) == 0) return 0;
  if (!self.mayEndThisThread()) return sem_wait(semaphore);
  while (self.state_.load() != State::Deferred) {
    timespec until{};
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += 2;
    if (sem_timedwait(semaphore, &until) == 0) return 0;
    if (errno != ETIMEDOUT) return -1;
  }
  endThisThread();
}

bool Teardown::mayEndThisThread() const noexcept {
  const ThreadState* state = pyplexThread.state;
  const bool isOurs = state && state->started && state->started->gate == &process_.gate;
  return isOurs && process_.signals.signalsAreVirtual();
}

void Teardown::endThisThread() {
  ThreadState* state = pyplexThread.state;
  state->destructors.clear();
  state->keyValues.clear();
  longjmp(static_cast<Thread*>(state->started)->exitPoint, 1);
}

// This may have been the last thread that kept the pools from being stopped.
void Teardown::Thread::afterDestructors() noexcept {
  std::unique_lock lock(owner.mutex_);
  ending = true;
  const bool isDeferred = owner.state_.load() == State::Deferred;
  lock.unlock();
  if (isDeferred && !owner.pinReason_.load()) owner.tryToStopThreadPools(this);
}

void Teardown::Thread::end() noexcept {
  Teardown& teardown = owner;  // the member is about to go
  std::unique_lock lock(teardown.mutex_);
  teardown.threads_.remove_if([this](const Thread& each) { return &each == this; });
  const bool isLast = teardown.state_.load() == State::Deferred && teardown.threads_.empty();
  lock.unlock();
  if (isLast) teardown.finishAfterLastThread();
}

std::vector<const void*> Teardown::threadRoutines() const {
  std::vector<const void*> routines;
  const std::lock_guard lock(mutex_);
  for (const Thread& thread : threads_) {
    if (!thread.ending) routines.push_back(reinterpret_cast<const void*>(thread.routine));
  }
  return routines;
}

}  // namespace pyplex::loader::detail
