// One interpreter: a loader namespace with a Python in it, and the thread that owns it.
//
// Its life: the main thread starts Python, serves tasks until close(), waits for the operations
// that other threads are running, and finalises Python. Handles keep this object alive for longer,
// so that they can find out that it has closed. The namespace's memory goes once Python has been
// finalised and the host has dropped the last tensor that lies there.
#pragma once

#include <pyplex/loader.h>
#include <pyplex/session.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "interpreter/bridge_abi.h"
#include "runtime/diagnostics/python_stacks.h"
#include "runtime/loans.h"
#include "runtime/pool.h"
#include "runtime/task_queue.h"
#include "runtime/thread_settings.h"
#include "runtime/unread_returns.h"

namespace pyplex::detail {

class Core;
class Hold;
class Message;

/// A call into Python, apart from its arguments.
struct Operation {
  /// Null for a function of _pyplex.operations.
  const ObjectRef* target = nullptr;
  std::string_view method{};
  /// Return a Value of kind Object, and not the result's value.
  bool wantObject = false;
  PyplexGradients gradients = PyplexGradients::Unchanged;
  PyplexInterruptTarget* interruptTarget = nullptr;
};

/// Any thread may call it, except where a function says otherwise.
class Instance : public std::enable_shared_from_this<Instance> {
 public:
  Instance(std::shared_ptr<Core> core, Slot& slot);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  /// Starts the main thread. `environment` is the namespace's, as NAME=VALUE strings.
  std::future<void> start(std::vector<std::string> environment);
  /// Refuses new operations, and lets the main thread finalise once the running ones end.
  void close() noexcept;
  /// Waits for that, until the deadline. Only one thread may call it.
  void awaitFinish(Clock::time_point deadline) noexcept;
  bool hasFinished() const noexcept { return finished_.load(std::memory_order_acquire); }

  Core& core() const noexcept { return *core_; }
  Slot& slot() const noexcept { return slot_; }
  std::size_t index() const noexcept { return slot_.index; }
  /// Only once it has started.
  std::vector<loader::LibraryInfo> libraries() const { return namespace_->libraries(); }
  /// Whether a new session should run its operations on its own thread.
  bool runsOnCaller() const noexcept;

  /// Runs an operation for the thread that has this hold. Throws what it raises.
  Value run(const Hold& hold, const Operation& operation, Message& arguments);
  /// Runs a task, which must not throw, on the interpreter's own thread. False once closed.
  bool post(std::function<void()> task) { return tasks_.post(std::move(task)); }
  /// Waits for the GIL and interrupts the call. Does nothing if Python is finalising.
  void interrupt(PyplexInterruptTarget& target);

  /// Queues something for release, at the next operation or after a moment's idleness.
  void discard(PyplexGarbage garbage) noexcept;
  /// Releases what is queued. The caller has the GIL.
  void releaseGarbage() noexcept;

  /// Keeps the namespace's memory and the loans until a matching releaseMemory. Throws Shutdown if
  /// they have gone.
  void retainMemory();
  void releaseMemory() noexcept;
  /// Only between those two.
  Loans& loans() const noexcept { return *loans_; }
  UnreadReturns& unreadReturns() noexcept { return unreadReturns_; }

  /// The replica of the ReplicaSet with this id. It refers to nothing if there is none.
  Obj findReplica(std::uint64_t id) const;
  /// Returns the replica that is kept, which is another if another thread was first.
  Obj keepReplica(std::uint64_t id, Obj replica);
  void dropReplica(std::uint64_t id) noexcept;

 private:
  class Entry;
  static constexpr std::uint32_t kClosed = 1U << 31U;

  // instance_life.cpp
  void live(std::vector<std::string> environment, std::promise<void> started) noexcept;
  void loadPython(std::vector<std::string> environment);
  void configurePython();
  void finish() noexcept;

  // instance.cpp
  Value runHere(const Operation& operation, Message& arguments, bool nested);
  Value callBridge(const Operation& operation, Message& arguments);
  void applyRegistrations();
  void scheduleSweep();
  void sweepIfIdle() noexcept;

  const std::shared_ptr<Core> core_;
  Slot& slot_;
  ThreadSettings settings_;
  TaskQueue tasks_;
  std::unique_ptr<loader::Namespace> namespace_;
  const PyplexBridge* bridge_ = nullptr;
  PythonStackSource stackSource_;
  const std::shared_ptr<Loans> loans_ = std::make_shared<Loans>();
  UnreadReturns unreadReturns_;
  /// Made early, since making it may fail.
  std::function<void()> callInLoans_;
  std::thread mainThread_;
  /// With several sessions at once, these serve tasks beside the main thread.
  std::vector<std::thread> workers_;

  /// The threads that are in Python or on their way in, and kClosed.
  std::atomic<std::uint32_t> entries_{0};
  /// Python itself counts as one until it has been finalised.
  std::atomic<std::size_t> memoryUsers_{1};
  std::atomic<bool> finished_{false};
  std::atomic<bool> hasGarbage_{false};
  std::atomic<std::uint64_t> registrationsApplied_{0};
  std::recursive_mutex registrationMutex_;

  /// Never held while waiting for the GIL, or while running code that is not ours.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<PyplexGarbage> garbage_;
  bool sweepScheduled_ = false;
  bool releasedSinceSweep_ = false;
  bool finalizing_ = false;
  std::unordered_map<std::uint64_t, Obj> replicas_;
};

}  // namespace pyplex::detail
