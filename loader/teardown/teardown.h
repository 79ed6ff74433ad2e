// Ending a namespace, and giving its memory back.
//
// A process ends simply: exit() runs the destructors, and the kernel then stops every thread and
// takes every page at once. A namespace ends inside a process that goes on, so these are two steps.
// finalize() is the first, and runs what exit() would. release() is the second, and works alone
// too, since whatever a destructor would free goes with the private heap. But destructors also
// write files, so finalizeLater() has them run once nothing can need what they destroy.
//
// Unmapping is safe only if nothing can run the namespace's code or reach its memory afterwards:
//
// - Threads that it has started run its code. They cannot be killed, so we list them (threads.cpp),
//   ask thread pools to stop, end those that would sleep for ever (sleepers.cpp), and leave the
//   unmapping to whichever thread ends last.
// - Host threads that have called it hold its thread-local destructors, and run them whenever they
//   end. Each passes through the namespace's DestructorGate, which we close first.
// - glibc, the kernel or a GPU driver may hold a pointer into it, which we cannot take back. So a
//   call that hands one over pins the namespace (retention.cpp), and it is then never unmapped.
//
// Where safety is not certain, everything stays: a leak is better than a crash. What goes is the
// libraries, the heap, and the pages that the namespace's code has mapped itself (mappings.cpp).
#pragma once

#include <semaphore.h>

#include <csetjmp>

#include "loader/libc/process_state.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {

/// Any thread may call it.
class Teardown {
 public:
  /// Adds the overrides that watch the namespace's threads, mappings and pointers.
  explicit Teardown(ProcessState& process);

  /// See Namespace's functions of the same names.
  void finalize();
  void release(std::function<void()> afterwards) noexcept;

  // See finalizeBeforeRelease, onMemoryStaying and whyMemoryStays in thread_hook.h.
  void finalizeLater() noexcept;
  void onStaying(std::function<void()> report) noexcept { onStaying_ = std::move(report); }
  std::optional<std::string> whyItStays();

  /// The memory will never be released. The reason must outlive the namespace.
  void pin(const char* reason) noexcept { pinReason_.store(reason); }

  static void exitProcess(Teardown& self, int status) noexcept;

  // after_crash.cpp
  /// Whether the address is in its libraries, its heap or its mappings. For a signal handler.
  bool owns(std::uintptr_t address) const noexcept;
  /// Makes each thread fault that runs its libraries' code. False if the system refuses.
  bool stopCode() noexcept;
  void discardMemory() noexcept;

 private:
  enum class State {
    InUse,
    Stopping,  // release() is giving the threads a moment to end
    Deferred,  // release() waits no longer, so whoever finds no thread left unmaps
  };

  enum class Destructors { DidNotRun, RanAndThreadsAreLeft, RanAndNoThreadIsLeft };

  class Sleep;
  struct Thread final : StartedThread {
    Thread(Teardown& teardown, void* (*start)(void*), void* data)
        : owner(teardown), routine(start), argument(data) {}
    static void* run(void* self);
    void afterDestructors() noexcept override;
    void end() noexcept override;

    Teardown& owner;
    void* (*const routine)(void*);
    void* const argument;
    /// It has run its destructors, so it will end without being asked.
    bool ending = false;
    /// Ends the thread from inside the namespace's code, which the host cannot unwind.
    std::jmp_buf exitPoint{};

    // For sleepers.cpp. The count goes up as it begins a wait, and again as it comes back.
    bool isAsleep() const noexcept { return sleepCount % 2 == 1; }
    std::atomic<std::uint64_t> sleepCount{0};
    std::atomic<void*> sleepsOn{nullptr};
    std::atomic<bool> sleepsOnCondition{false};
    std::atomic<void*> sleepsIn{nullptr};
    std::atomic<bool> mustEnd{false};
    pid_t id = 0;
  };

  // teardown.cpp
  void finalizeIfDue() noexcept;
  std::vector<ExitHandlers::AtFork> handlersOfThreadPools();
  bool tryToStopThreadPools(const Thread* caller) noexcept;
  void finishAfterLastThread() noexcept;
  Destructors runDueDestructors() noexcept;
  void finishRelease() noexcept;
  void reportStay() noexcept;
  bool mayPointInside(const LoadedObject& library) const noexcept;
  const char* findOutsidePointer() const noexcept;
  const char* findReasonToStay(std::unique_lock<RecursiveLock>& loadLock) noexcept;
  void unmapEverything() noexcept;

  // threads.cpp
  static int createThread(Teardown& self, pthread_t* result, const pthread_attr_t* attributes,
                          void* (*routine)(void*), void* argument) noexcept;
  static int pauseThread(Teardown& self);
  static int waitForSemaphore(Teardown& self, sem_t* semaphore);
  /// Whether this thread is one that release() may end while it waits.
  bool mayEndThisThread() const noexcept;
  [[noreturn]] static void endThisThread();
  /// Where each thread began that is not ending. Throws std::bad_alloc.
  std::vector<const void*> threadRoutines() const;

  // sleepers.cpp
  static void addSleepOverrides(OverrideTable& table);
  static int waitForCondition(pthread_cond_t* condition, pthread_mutex_t* mutex);
  static long systemCall(long number, void* first, long second, long third, void* fourth,
                         long fifth, long sixth) noexcept;
  /// Runs on a thread of its own, from release() until no thread is left.
  void watchThreads() noexcept;
  /// These two need the mutex.
  bool areAllAsleep() const;
  void wakeToEnd() noexcept;

  // mappings.cpp and retention.cpp
  void addMappingOverrides(OverrideTable& table);
  void unmapLeftovers() noexcept;
  bool hasMapped(std::uintptr_t address) const noexcept;
  void wipeMappings() const noexcept;
  void addRetentionOverrides(OverrideTable& table);

  ProcessState& process_;
  LinkMap& links_;
  /// The namespace's table mutex. Guards `threads_`, and the step to Deferred.
  std::mutex& mutex_;
  std::list<Thread> threads_;
  std::atomic<State> state_{State::InUse};
  std::atomic<const char*> pinReason_{nullptr};
  /// The process in which finalizeLater() was called, until the destructors have run. Else zero.
  std::atomic<pid_t> finalizeDueIn_{0};
  /// Held while they run, so that the process's exit waits for them.
  RecursiveLock finalizeLock_;
  /// Set by the one thread that gets to run the thread pools' handlers.
  std::atomic_flag stoppingPools_ = ATOMIC_FLAG_INIT;
  std::function<void()> afterRelease_;
  /// Set before release(), and run at most once.
  std::function<void()> onStaying_;
  std::atomic_flag hasReportedStay_ = ATOMIC_FLAG_INIT;
  std::atomic<bool> isGone_{false};
};

}  // namespace pyplex::loader::detail
