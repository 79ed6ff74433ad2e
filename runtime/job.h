// Work that runs on an interpreter's own thread, so that whoever asked for it is free to leave:
// an asynchronous call, or one with a deadline.
#pragma once

#include <pyplex/replicated_obj.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "base/timer.h"
#include "interpreter/bridge_abi.h"
#include "runtime/pool.h"
#include "runtime/task_queue.h"

namespace pyplex::detail {

class Core;
class Hold;

/// A job has exactly one outcome. At its deadline that is DeadlineExceeded, even if the work is
/// still running: it then keeps its lease and its inputs, and is interrupted until it ends.
class Job final : public Pool::Waiter, public std::enable_shared_from_this<Job> {
 public:
  using Work = std::function<Value(InterpreterSession&, PyplexInterruptTarget*)>;
  using Deadline = std::optional<Clock::time_point>;

  /// Queues a job whose outcome goes to `done`. Throws QueueFull or ShutdownError.
  /// Only one that `isQuick` may run on the timer's thread.
  static void submit(Core& core, Work work, Deadline deadline, ResultCallback done, bool isQuick);

  /// Starts a job that this thread will wait() for, on `wanted` or else on any interpreter. It
  /// uses a session that the thread holds, if there is one. With `thread`, it runs there.
  static std::shared_ptr<Job> start(Core& core, Instance* wanted, Work work, Deadline deadline,
                                    std::shared_ptr<TaskQueue> thread = nullptr);
  Value wait();

  /// For the two functions above only.
  Job(Core& core, Work work, Deadline deadline, ResultCallback done);

 private:
  void enqueue(Slot* wanted, bool bounded);
  void wake(Slot* slot) noexcept override;
  void run(Slot& leased) noexcept;
  Value runWork(InterpreterSession& session);
  void leaveInterpreter() noexcept;
  void watchDeadline();
  void expire() noexcept;
  void interruptUntilStopped(Instance& instance) noexcept;
  void reportIfStuck() noexcept;
  /// Does nothing if the job has an outcome.
  void finish(Value result, std::exception_ptr error) noexcept;
  void deliver(std::unique_lock<std::mutex> lock, Value result, std::exception_ptr error,
               bool onTimer = false) noexcept;

  const std::shared_ptr<Core> core_;
  const Deadline deadline_;
  const bool hasCallback_;
  bool isQuick_ = false;
  std::shared_ptr<TaskQueue> thread_;
  /// Used by whoever took the job out of the queue.
  std::shared_ptr<Job> selfWhileQueued_;
  PyplexInterruptTarget interruptTarget_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  /// Taken by whoever starts the job or gives it another outcome.
  Work work_;
  ResultCallback done_;
  std::optional<base::Timer::Ticket> ticket_;
  std::shared_ptr<Instance> runningOn_;
  bool stuck_ = false;
  bool finished_ = false;
  Value result_;
  std::exception_ptr error_;
};

}  // namespace pyplex::detail
