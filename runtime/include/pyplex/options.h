// The settings of a manager, and of one call.
#pragma once

#include <pyplex/cancellation.h>

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace pyplex {

using Clock = std::chrono::steady_clock;
using EnvironmentVariables = std::map<std::string, std::string>;

enum class LogLevel { Debug, Info, Warning, Error };

struct LogRecord {
  LogLevel level = LogLevel::Info;
  std::size_t interpreter = 0;
  /// The Python logger's name: "py.warnings" for a warning, "pyplex" for our own reports.
  std::string logger;
  std::string message;
};

/// The cores that the affinity mask and the cgroup's quota allow this process. At least 1.
std::size_t usableCores();

/// The executable that InterpreterOptions::python would choose, without starting an interpreter.
/// Throws StartError.
std::string resolvePython(const std::string& python = {});

/// Makes a manager call replace() by itself for each interpreter that is stuck, one at a time.
struct ReplacementPolicy {
  /// How many replaced interpreters may be waiting to end, since each keeps its memory, and perhaps
  /// a core, until its call returns. Attempts that have failed in a row count too.
  std::size_t limit = 0;
  /// How long an interpreter must have been stuck. A failed attempt is repeated after as long.
  std::chrono::milliseconds after{0};
  /// Runs after each attempt, on one of pyplex's threads. `error` is null if it succeeded. Without
  /// it, the outcome goes to the logger.
  std::function<void(std::size_t index, std::exception_ptr error)> onAttempt{};
};

/// What a manager does when native code crashes in one of its interpreters.
struct CrashPolicy {
  /// Fails that interpreter's calls with InterpreterCrashed, and goes on without it, where the
  /// process would otherwise end. This is no sandbox: see docs/reference/crashes.md.
  bool contain = false;
  /// How many attempts it may make, in its life, to start an interpreter in a crashed one's place.
  /// ReplacementPolicy::onAttempt is told of each.
  std::size_t maxReplacements = 0;
  /// Runs on one of pyplex's threads for each crash of an interpreter that is in rotation, and
  /// again if no replacement could start after all. Any other crash goes to the logger.
  std::function<void(std::size_t index, const std::string& cause, bool willBeReplaced)> onCrash{};
};

struct InterpreterOptions {
  /// How many interpreters to start.
  std::size_t interpreters = 1;

  /// The environment to run: a Python executable, by path or by name on PATH, or its folder.
  /// Empty means $PYPLEX_PYTHON, else the one that pyplex was built for.
  std::string python;

  /// Each interpreter's threads for torch, OpenMP and BLAS. 0 means max(1, usableCores() /
  /// interpreters).
  std::size_t computeThreads = 0;

  /// Set in each interpreter's own copy of the host's environment.
  EnvironmentVariables environment{};
  /// Gives further variables for the interpreter with this index.
  std::function<EnvironmentVariables(std::size_t index)> environmentFor{};

  /// Folders to put at the front of sys.path.
  std::vector<std::string> pythonPath{};
  /// Modules that each interpreter imports as it starts. Without "torch" here, an interpreter
  /// imports it when it first needs it.
  std::vector<std::string> imports{};
  /// Libraries of torch operators that each interpreter loads as it starts.
  std::vector<std::string> operatorLibraries{};
  /// Native libraries to load once for the whole process, as glob patterns over sonames.
  std::vector<std::string> sharedLibraries{};
  /// Gives each interpreter a malloc of its own, which is faster, and lets a destroyed interpreter
  /// give its memory back. Without it, the host's malloc serves them, as a heap profiler needs.
  /// It is off anyway with sharedLibraries, under a sanitizer, and with PYPLEX_PRIVATE_HEAP=0.
  bool privateHeap = true;

  /// Pins interpreter i, and the threads that it starts, to cpuSets[i % cpuSets.size()].
  std::vector<std::vector<int>> cpuSets{};
  /// Runs all Python code on each interpreter's own threads, never on the caller's. That is
  /// always so with more than one compute thread, with cpuSets, and where crashes are contained.
  bool runOnMainThread = false;
  /// Lets the handlers that Python code sets with `signal.signal` replace the host's, for a host
  /// that only runs Python programs. A signal reaches every interpreter that has a handler for it.
  /// Python code may then also set the real timers, and signal, end or replace the process.
  bool installSignalHandlers = false;
  /// How many sessions and calls one interpreter serves at once. They share its GIL, and each has
  /// its own replicas. With a free-threaded Python they share the replicas instead.
  std::size_t sessionsPerInterpreter = 1;

  /// How many asynchronous calls may wait for an interpreter before callAsync throws QueueFull.
  std::size_t maxQueuedCalls = 1024;
  /// How long code may run on after its deadline before its interpreter is reported as stuck.
  std::chrono::milliseconds gracePeriod{1000};
  /// How long destroying the manager waits for running calls and Python threads. An interpreter
  /// that is still busy then shuts down in the background, once it can.
  std::chrono::milliseconds shutdownTimeout{10000};

  /// Receives Python's logging and warnings, and pyplex's own reports, from any thread.
  /// Without it, they go to standard error.
  std::function<void(const LogRecord&)> logger{};
  /// The least severe of Python's log records that reaches `logger`.
  LogLevel logLevel = LogLevel::Warning;

  /// By default, no interpreter is replaced.
  ReplacementPolicy replacement{};
  /// By default, a crash ends the process.
  CrashPolicy crashes{};
  /// How many streams may be open before another throws QueueFull. Each has a thread.
  std::size_t maxOpenStreams = 1024;
  /// Lets an interpreter's thread take the core from the thread that gives it a call. Turn it off
  /// if an event loop makes many short asynchronous calls: the loop then keeps its core meanwhile.
  bool wakeUpPreemption = true;
};

/// Where a call's time went.
struct CallTimes {
  /// Waiting for its batch and for an interpreter.
  Clock::duration queued{};
  /// In the interpreter. Empty if it never ran.
  std::optional<Clock::duration> ran{};
};

struct CallOptions {
  /// When to give up with DeadlineExceeded. Time in the queue counts.
  std::optional<Clock::time_point> deadline{};
  /// Runs the call with gradients on, for a model that uses autograd inside.
  bool recordGradients = false;
  /// Among one model's waiting calls, those with a higher priority go first.
  int priority = 0;
  std::optional<Cancellation> cancellation{};
  /// Filled in before the call's outcome arrives. A stream leaves it alone.
  std::shared_ptr<CallTimes> times{};
  /// For a stream: any result but an iterator, such as a list, a dict or a tensor, is one item.
  bool streamsOnlyIterators = false;

  /// Options whose deadline is `timeout` from now.
  static CallOptions withTimeout(Clock::duration timeout);
};

}  // namespace pyplex
#pragma GCC visibility pop
