// An engine with threads of its own and a place in the pool.
//
// Its main thread starts Python, serves tasks until close(), and then finalises Python, which hangs
// if any other thread does that. Each seat has a thread, and the first's is the main one.
#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "base/task_queue.h"
#include "base/thread.h"
#include "runtime/engine/engine.h"
#include "runtime/scheduler/cancellation.h"
#include "runtime/scheduler/model_gate.h"
#include "runtime/scheduler/pool.h"

namespace pyplex::detail {

class Scheduler;

/// Any thread may call it.
class Worker final : public Engine {
 public:
  /// Its slot is not yet in rotation. Throws ShutdownError.
  static std::shared_ptr<Worker> create(const std::shared_ptr<Scheduler>& scheduler,
                                        std::shared_ptr<const EngineConfig> config,
                                        std::size_t index);
  /// The worker whose interpreter the object lives in.
  static Worker& of(const Obj& object) noexcept;

  /// For create() only.
  Worker(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<const EngineConfig> config,
         Slot& slot);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Starts the main thread. The future tells whether Python started. Throws StartError.
  std::future<void> launch(std::vector<std::string> environment);
  /// Refuses new work, and lets the main thread finalise once the running work ends.
  void stop() noexcept;
  /// Waits for the main thread to end. Returns false at the deadline, and at once if the caller is
  /// code that this interpreter is running.
  bool awaitFinish(Clock::time_point deadline) noexcept;
  bool hasFinished() const noexcept { return hasFinished_.load(std::memory_order_acquire); }

  std::shared_ptr<Worker> shared() { return {shared_from_this(), this}; }
  Scheduler& scheduler() const noexcept { return *scheduler_; }
  Slot& slot() const noexcept { return slot_; }
  bool isStuck() const noexcept { return slot_.stuckCalls.load() != 0; }
  /// Whether a new session should run its operations on the thread that holds it.
  bool runsOnCaller() const noexcept;

  /// The calls that have been dispatched to it, which it keeps only where crashes are contained.
  CallList& calls() noexcept { return calls_; }

  bool hasSeveralSessions() const noexcept { return tasks_.size() > 1; }
  std::size_t replicaNumber(const Seat& seat) const noexcept {
    return replicasOfEach() > 1 ? seat.number : 0;
  }
  ModelGate& gate() noexcept { return gate_; }
  /// Call it for each operation. Some seconds after the last, the heap's free pages are returned.
  void noteUse() noexcept {
    if (use_.load(std::memory_order_relaxed) != Use::Recent) noteFirstUse();
  }

  /// The tasks of the seat's own thread.
  base::TaskQueue& tasks(const Seat& seat) noexcept { return tasks_[seat.number]; }
  /// Gives the calling thread this interpreter's CPUs. Throws StartError.
  void pinThisThread() const;

  Value runAsCallback(const std::function<Value()>& callback) override;

 private:
  /// While it is not Resting, a check is scheduled, which moves it one step towards that.
  enum class Use : std::uint8_t { Recent, NoneSinceCheck, Resting };

  void noteFirstUse() noexcept;
  void scheduleRest() noexcept;
  void keepThreadState(void* state) noexcept override;
  void requestFlush() noexcept override;
  void onCrash() noexcept override;
  /// Only the first call counts.
  void reportStart(const std::exception_ptr& error) noexcept;
  void flushIfIdle(std::uint64_t flushesBefore) noexcept;
  void runMainThread(std::vector<std::string> environment) noexcept;

  const std::shared_ptr<Scheduler> scheduler_;
  Slot& slot_;
  std::vector<base::TaskQueue> tasks_;
  ModelGate gate_;
  std::atomic<Use> use_{Use::Resting};
  CallList calls_;
  std::atomic<bool> isFlushScheduled_{false};

  /// Guards mainThread_ and started_, and writes to hasFinished_.
  std::mutex mutex_;
  std::condition_variable finished_;
  base::Thread mainThread_;
  std::optional<std::promise<void>> started_;
  std::atomic<bool> hasFinished_{false};
};

}  // namespace pyplex::detail
