// One running Python: a loader namespace, with CPython and the bridge loaded into it.
//
// An engine runs each operation on the thread that asks for it. It starts no thread, and knows
// nothing of other engines. What it needs from whoever schedules it is its virtual functions.
//
// Handles keep this object alive after Python has been finalised, so that they can find that out.
// The namespace's memory goes once the host has also dropped the last tensor that lies in it.
#pragma once

#include <pyplex/loader.h>
#include <pyplex/manager.h>
#include <pyplex/options.h>
#include <pyplex/session.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/usage_gate.h"
#include "interpreter/bridge_abi.h"
#include "runtime/engine/host.h"
#include "runtime/engine/host_refs.h"
#include "runtime/engine/release_queue.h"
#include "runtime/engine/stack_source.h"
#include "runtime/engine/thread_modes.h"
#include "runtime/python/python_install.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {

class ArgumentEncoder;

/// What each of a manager's engines starts from.
struct EngineConfig {
  /// Without the host's functions, which must not outlive the manager.
  InterpreterOptions options;
  PythonInstall python;
  std::string bridgePath;
};

/// A call into Python, apart from its arguments.
struct Operation {
  /// Null for a function of _pyplex.operations.
  const ObjectRef* target = nullptr;
  std::string_view method{};
  /// Return a Value of kind Object, and not the result's value.
  bool wantObject = false;
  PyplexGradients gradients = PyplexGradients::Unchanged;
  PyplexInterruptTarget* interruptTarget = nullptr;
  /// See PyplexCall.
  std::uint64_t model = 0;
};

/// Any thread may call it, except where a function says otherwise.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  /// A closed engine still lets in a nested operation while any other is running, since that one
  /// may be waiting for it.
  enum class Entry : std::uint8_t { TopLevel, Nested };

  /// What keeps the namespace's memory. After a crash only results do, since the others may lie on
  /// the stack of a thread that has stopped. The values are their steps in one counter.
  enum class MemoryUser : std::uint64_t { Other = 1, Result = std::uint64_t{1} << 32U };

  /// Surrounds the host's side of passing values, which reads the caller's memory and Python's.
  /// After a crash, neither goes before this has ended. Throws InterpreterCrashed.
  class Exchange {
   public:
    explicit Exchange(Engine& engine);

   private:
    std::optional<base::UsageGate::Pass> pass_;
  };

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  std::size_t index() const noexcept { return index_; }
  Host& host() const noexcept { return *host_; }
  const InterpreterOptions& options() const noexcept { return config_->options; }
  /// Only once it has started.
  std::vector<loader::LibraryInfo> libraries() const;
  /// Only once it has started.
  std::size_t heapBytes() const noexcept { return namespace_->heapBytes(); }

  /// For one that has been finalised or has crashed. Empty once its memory has gone.
  std::optional<KeptMemory> keptMemory() const;

  /// Throws what Python raises, and ShutdownError.
  Value call(const Operation& operation, ArgumentEncoder& arguments, Entry entry);
  /// Waits for the GIL. See PyplexBridge::watchForInterrupt. Throws ShutdownError, or Error if it
  /// may work later.
  void watchForInterrupt(PyplexInterruptTarget& target, bool isOn);

  bool hasCrashed() const noexcept { return exchanges_.isClosed(); }
  /// Only once it has.
  std::string describeCrash() const;
  /// Throws InterpreterCrashed if it has, and otherwise ShutdownError.
  [[noreturn]] void throwClosed() const;

  /// Queues a reference, which the next operation or flush releases.
  void releaseLater(PyplexGarbage garbage) noexcept;
  void flushWithGil() noexcept;

  /// Keeps the namespace's memory and hostRefs() until a matching releaseMemory. Throws
  /// ShutdownError if they have gone.
  void retainMemory(MemoryUser user);
  void releaseMemory(MemoryUser user) noexcept;
  HostRefs& hostRefs() const noexcept { return *hostRefs_; }

  // Replicas are kept here, under their set's id, so that finding one touches no memory that other
  // interpreters write, and so that they are released before Python is finalised.
  /// One for each session, unless Python is free-threaded and they share it.
  std::size_t replicasOfEach() const noexcept {
    return config_->python.isFreeThreaded() ? 1 : options().sessionsPerInterpreter;
  }
  /// Refers to nothing if there is none.
  Obj findReplica(std::uint64_t id, std::size_t number) const;
  /// Returns the replica that is kept, which is another if another thread was first.
  Obj keepReplica(std::uint64_t id, std::size_t number, Obj replica);
  void dropReplica(std::uint64_t id) noexcept;

  /// Runs code that Python has called, so that it may use this interpreter in turn.
  virtual Value runAsCallback(const std::function<Value()>& callback) = 0;

 protected:
  Engine(std::shared_ptr<const EngineConfig> config, std::shared_ptr<Host> host, std::size_t index);
  ~Engine() = default;

  /// The calling thread has a new Python thread state, to be released when the thread ends.
  virtual void keepThreadState(void* state) noexcept = 0;
  /// Something waits for release. If no operation comes soon, flush() should be called.
  virtual void requestFlush() noexcept = 0;
  /// Its code has been stopped after a crash, so the running operations may never return.
  virtual void onCrash() noexcept = 0;

  /// Starts Python, with the calling thread as its main thread. `environment` is the namespace's,
  /// as NAME=VALUE strings. Even if it throws, it must be followed by close() and finalize().
  void start(std::vector<std::string> environment);
  /// Refuses new operations.
  void close() noexcept { entries_.close(); }
  /// Waits for the running operations, and ends Python. Only the main thread may call it.
  void finalize() noexcept;

  /// Waits for the GIL, and releases what is queued. Throws ShutdownError.
  void flush();
  /// Returns free pages to the system. Only the main thread may call it.
  void restHeap() noexcept;
  const ReleaseQueue& releaseQueue() const noexcept { return releaseQueue_; }
  int computeThreads() const noexcept { return modes_.computeThreads(); }

 private:
  class GilScope;

  void loadPython(std::vector<std::string> environment);
  void configurePython();
  void reportKeptMemory() const noexcept;
  Value callBridge(const Operation& operation, ArgumentEncoder& arguments);
  void applyRegistrations();
  void dropReplicas() noexcept;
  // engine_crash.cpp
  void containCrashes();
  void cleanUpAfterCrash() noexcept;

  const std::shared_ptr<const EngineConfig> config_;
  const std::shared_ptr<Host> host_;
  const std::size_t index_;
  ThreadModes modes_;
  std::unique_ptr<loader::Namespace> namespace_;
  /// Null until Python has started.
  const PyplexBridge* bridge_ = nullptr;
  StackSource stackSource_;
  ReleaseQueue releaseQueue_;
  const std::shared_ptr<HostRefs> hostRefs_ = std::make_shared<HostRefs>();
  /// Runs when the namespace's memory has gone. It is made early, since making it may fail.
  std::function<void()> onMemoryReleased_;

  /// The threads that are in Python or on their way in.
  base::UsageGate entries_;
  /// Python itself counts as one of each kind until it has been finalised.
  std::atomic<std::uint64_t> memoryUsers_{static_cast<std::uint64_t>(MemoryUser::Other) +
                                          static_cast<std::uint64_t>(MemoryUser::Result)};
  /// A crash sets its cause, and then closes the gate.
  base::UsageGate exchanges_;
  std::string crashCause_;

  /// Guards writes to registrationsApplied_. It is held while Python applies them.
  std::recursive_mutex registrationMutex_;
  std::atomic<std::uint64_t> registrationsApplied_{0};
  /// Guards replicas_.
  mutable std::mutex replicaMutex_;
  std::unordered_map<std::uint64_t, std::vector<Obj>> replicas_;
};

}  // namespace pyplex::detail
