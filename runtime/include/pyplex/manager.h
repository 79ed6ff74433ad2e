// The pool of interpreters.
#pragma once

#include <pyplex/options.h>
#include <pyplex/package.h>
#include <pyplex/replicated_obj.h>
#include <pyplex/session.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::detail {
class ManagerState;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

/// An interpreter that has been replaced or shut down, but has not given its memory back.
struct KeptMemory {
  std::size_t interpreter = 0;
  std::size_t heapBytes = 0;  ///< the data of its libraries stays too
  std::string reason{};
};

struct ManagerStats {
  // Right now:
  std::size_t interpreters = 0;
  std::size_t busy = 0;    ///< interpreters with a session or a call, stuck ones included
  std::size_t stuck = 0;   ///< see Interpreter::isStuck
  std::size_t queued = 0;  ///< callers and asynchronous calls waiting for an interpreter

  // Since the start:
  std::uint64_t calls = 0;              ///< calls of a ReplicatedObj that reached an interpreter
  std::uint64_t errors = 0;             ///< those of them that failed
  std::uint64_t deadlinesExceeded = 0;  ///< in the queue or while running
  std::uint64_t rejected = 0;           ///< by QueueFull
  std::uint64_t waits = 0;              ///< times that a caller or a call had to queue
  std::chrono::nanoseconds waitTime{0};
  std::uint64_t replacements = 0;  ///< attempts that the ReplacementPolicy has begun

  /// When the ReplacementPolicy began the attempt that is under way, if one is.
  std::optional<Clock::time_point> replacingSince{};

  // Calls, since the start, of the modules that `pyplex optimize` compiled:
  std::uint64_t compiledCalls = 0;   ///< those that ran compiled code
  std::uint64_t eagerFallbacks = 0;  ///< those that it did not cover, which ran at the old speed

  std::size_t openStreams = 0;       ///< right now
  std::size_t replacementsLeft = 0;  ///< of ReplacementPolicy::limit, right now
  std::uint64_t crashes = 0;         ///< those that were contained, since the start

  std::vector<KeptMemory> keptMemory{};  ///< right now
};

/// Owns interpreters, each a private copy of Python and torch with its own GIL.
/// Any thread may call it. Destroying it fails the queued calls, waits for the running ones and
/// finalises each Python. Everything that came from it may outlive it.
class InterpreterManager {
 public:
  /// Starts the interpreters in parallel. Throws StartError.
  explicit InterpreterManager(std::size_t interpreters);
  explicit InterpreterManager(InterpreterOptions options);
  InterpreterManager(InterpreterManager&& other) noexcept;
  InterpreterManager& operator=(InterpreterManager&& other) noexcept;
  ~InterpreterManager();

  /// Takes a free interpreter, or queues in order for whichever frees first. A thread that
  /// already holds a session never waits: if none is free, it shares the one that it holds.
  InterpreterSession acquire() const;
  /// The same, but empty if `timeout` passes first.
  std::optional<InterpreterSession> tryAcquire(Clock::duration timeout = {}) const;

  std::vector<Interpreter> allInstances() const;
  std::size_t size() const;

  /// Reads and checks a torch.package, a TorchScript file or a .pt2 export: as saved, compressed,
  /// or unpacked into a folder. Or a model.py, a Hugging Face model's folder, "hf:NAME[@REVISION]",
  /// which it downloads, or a Triton model's folder. Throws PackageError. Loading from it runs its
  /// code.
  Package loadPackage(const std::string& path) const;
  /// Copies the bytes. `name` stands for the file in messages.
  Package loadPackageFromBytes(std::string_view bytes, const std::string& name = "<bytes>") const;

  /// Pickles an object, so that every interpreter can have a replica. The replicas share one
  /// copy of its tensors, copy-on-write. The thread must hold a session on its interpreter.
  ReplicatedObj createMovable(const Obj& object, ReplicaSetUp setUp = {}) const;

  /// An object that `make` builds in each interpreter, when that one first needs it. `make` may
  /// run on several threads at once.
  ReplicatedObj replicate(std::function<Obj(InterpreterSession&)> make) const;

  /// Makes `import name` run `source`, in every interpreter. Registering a name again replaces
  /// it for later imports. It never waits for a session.
  void registerModuleSource(const std::string& name, std::string source) const;
  /// Makes `function` callable as module.name in every interpreter. It never waits for a session.
  void registerFunction(const std::string& module, const std::string& name,
                        HostFunction function) const;

  /// Adds interpreters while the others serve. If one fails to start, none is added. A model whose
  /// warm-up fails in a new interpreter is reported to the logger, and holds up no other.
  void grow(std::size_t count) const;
  /// Starts a fresh interpreter in the place of one, which shuts down once it is not in use.
  void replace(std::size_t index) const;
  /// Gives later calls and acquire() only the first `count` interpreters, to measure how a load
  /// scales. The others still serve sessions that name them. size() lifts the limit.
  void limitInterpreters(std::size_t count) const;

  /// Does now what destroying the manager would, with this deadline in place of shutdownTimeout.
  /// Returns false if an interpreter was still busy then. That one ends in the background once it
  /// can, and calls none of the host's functions. Afterwards, calls throw ShutdownError.
  bool shutdown(Clock::time_point deadline) const;

  ManagerStats stats() const;
  /// The options in force, with the choices of Python and of compute threads filled in.
  const InterpreterOptions& options() const;

 private:
  detail::ManagerState& state() const;
  std::shared_ptr<detail::ManagerState> state_;
};

/// The library's version, such as "0.1.0".
std::string_view version() noexcept;

}  // namespace pyplex
#pragma GCC visibility pop
