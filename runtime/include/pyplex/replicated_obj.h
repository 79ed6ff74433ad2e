// A Python object with a replica in each interpreter, which any thread can call.
#pragma once

#include <pyplex/options.h>
#include <pyplex/session.h>
#include <pyplex/value.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::detail {
class ReplicaSet;
class StreamState;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

/// Runs on each replica after it loads, to call eval() or to choose a dtype or a device. Assign
/// to `replica` to serve another object instead. It may run on several threads at once.
using ReplicaSetUp = std::function<void(InterpreterSession& session, Obj& replica)>;

/// Receives the outcome of an asynchronous call, exactly once: a result, or else an error. It
/// runs on one of pyplex's threads, so it should be quick and must not wait for a future.
using ResultCallback = std::function<void(Value result, std::exception_ptr error)>;

/// The same for a stream's next item, which is empty at the end and with an error.
using ItemCallback = std::function<void(std::optional<Value> item, std::exception_ptr error)>;

/// How a model shares the interpreters with the manager's others.
struct QueueOptions {
  /// A model with a higher priority always goes first. Equal ones get equal time.
  int priority = 0;
  /// The most of its calls that run at once. 0 means no limit.
  std::size_t maxConcurrency = 0;
};

/// One model's calls, through all its methods and Batchers.
struct QueueStats {
  // Right now:
  std::size_t queued = 0;  ///< calls that have not started
  std::size_t openStreams = 0;

  // Since it was loaded:
  std::uint64_t shed = 0;       ///< calls that ended with Overloaded
  std::uint64_t cancelled = 0;  ///< calls that ended with Cancelled
  std::uint64_t reruns = 0;     ///< times that part of a batch had to run again
};

/// The arguments of one call that warms a replica.
struct WarmUpSample {
  Args args{};
  Kwargs kwargs{};
};

struct WarmUpOptions {
  /// When to give up with DeadlineExceeded. It covers all the interpreters.
  std::optional<Clock::time_point> deadline{};
  /// Warms at most half of the interpreters at a time, so that the others go on serving.
  bool rolling = false;
  /// See CallOptions.
  bool recordGradients = false;
  /// The time that each interpreter gets from when its turn comes, so that waiting does not count.
  /// With it, an interpreter that spends InterpreterOptions::gracePeriod in one other call is not
  /// waited for, unless all do. It warms when it is free, and an error there is not reported.
  std::optional<Clock::duration> timeout{};
};

/// What a model takes. For a torch.nn.Module, the parameters are those of its `forward`.
struct Signature {
  /// As in Python's inspect.Parameter.
  enum class Kind { PositionalOnly, PositionalOrKeyword, VarPositional, KeywordOnly, VarKeyword };

  struct Parameter {
    std::string name;
    Kind kind = Kind::PositionalOrKeyword;
    /// The type in one spelling, without Optional: "str", "list[str]". Empty if it has none.
    std::string annotation{};
    bool hasDefault = false;
  };

  /// A callable that tells Python nothing has the one parameter *args.
  std::vector<Parameter> parameters{};
  /// Whether a dropout or batch normalisation layer is in training mode, so that results vary.
  bool training = false;

  /// One of the arrays that namedOutputs makes of a result.
  struct Output {
    std::string name;
    /// Empty for text or bytes.
    std::optional<DType> dtype{};
    /// A size of -1 varies.
    Shape shape{};
  };
  /// From the return annotation, or from a Hugging Face model. Empty unless all are known.
  std::vector<Output> outputs{};
  /// Real text or a real image for each parameter that has no default, to warm up with. Empty
  /// unless the annotations say what each takes.
  Kwargs example{};
  /// A number of rows to batch, if the model is known to treat each row by itself. Otherwise 0.
  std::size_t batchRows = 0;
  /// The tensors that a .pt2 file was exported for, in the form of `outputs`. Those in a list or a
  /// dict are called "parameter.0" or "parameter.key".
  std::vector<Output> inputs{};
  /// Whether it is a generator function, or is annotated to return an iterator.
  bool yields = false;
};

/// The items of a Python generator or other iterable. One thread at a time may use it. Between
/// items its interpreter serves other calls. Each stream has a thread of its own, so that torch's
/// modes stay inside it. Dropping it closes the generator.
class ResultStream {
 public:
  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Value;
    using difference_type = std::ptrdiff_t;
    using pointer = const Value*;
    using reference = const Value&;

    Iterator() = default;
    explicit Iterator(ResultStream& stream) : stream_(&stream), item_(stream.next()) {}
    const Value& operator*() const { return *item_; }
    const Value* operator->() const { return &*item_; }
    Iterator& operator++() {
      item_ = stream_->next();
      return *this;
    }
    Iterator operator++(int) {
      Iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const Iterator& other) const { return !item_ == !other.item_; }
    bool operator!=(const Iterator& other) const { return !(*this == other); }

   private:
    ResultStream* stream_ = nullptr;
    std::optional<Value> item_;
  };

  ResultStream(ResultStream&& other) noexcept;
  ResultStream& operator=(ResultStream&& other) noexcept;
  ~ResultStream();

  /// Runs the generator up to its next item. Empty at the end, and after it has thrown.
  std::optional<Value> next();
  /// The same, without waiting. Ask for no further item until `done` has been called, which happens
  /// at once, on this thread, if the stream is over. Every error goes to it.
  void nextAsync(ItemCallback done);

  Iterator begin() { return Iterator(*this); }
  static Iterator end() { return {}; }

 private:
  friend class ReplicatedObj;
  explicit ResultStream(std::shared_ptr<detail::StreamState> state) noexcept;
  std::shared_ptr<detail::StreamState> state_;
};

/// Any thread may use it, and copies share the replicas. Each interpreter loads its replica when
/// it first needs it, and frees it when the last copy is dropped. After the manager is destroyed,
/// calls throw ShutdownError.
class ReplicatedObj {
 public:
  /// Refers to nothing.
  ReplicatedObj() noexcept = default;
  explicit operator bool() const noexcept { return replicas_ != nullptr; }

  /// Calls a replica, with gradients off: the one in a session that this thread holds, else the
  /// one in whichever interpreter is free first.
  Value operator()(const Args& args = {}, const Kwargs& kwargs = {},
                   const CallOptions& options = {}) const;

  /// The same replicas, called through a method: `model.method("encode")({text})`.
  ReplicatedObj method(std::string_view name) const;

  /// Queues a call and returns at once. Throws QueueFull or ShutdownError if it cannot be queued;
  /// every later error arrives through the future or the callback. It never uses a session that
  /// this thread holds, so waiting for it while holding one can deadlock.
  std::future<Value> callAsync(Args args = {}, Kwargs kwargs = {},
                               const CallOptions& options = {}) const;
  void callAsync(Args args, Kwargs kwargs, const CallOptions& options, ResultCallback done) const;

  /// Calls a replica and iterates over what it returns. A str or bytes is one item. The deadline
  /// covers the whole stream.
  ResultStream stream(const Args& args = {}, const Kwargs& kwargs = {},
                      const CallOptions& options = {}) const;
  /// The same, without waiting: the replica is called when the first item is asked for.
  ResultStream streamAsync(Args args = {}, Kwargs kwargs = {},
                           const CallOptions& options = {}) const;

  /// It applies to all copies and methods, but not to a thread that already holds a session.
  void setQueueOptions(const QueueOptions& options) const;
  QueueStats queueStats() const;

  /// Loads the replica in every interpreter, in parallel, taking its turn in each one's queue.
  /// Interpreters added later do so too, before they serve. It passes over one that is stuck.
  void preload(const CallOptions& options = {}) const;
  /// The same, and then calls each replica once, with its own copy of the CPU tensors.
  void warmUp(const Args& args = {}, const Kwargs& kwargs = {},
              const CallOptions& options = {}) const;

  /// The same, with a call for each sample in turn, or none. Returns one replica's results.
  std::vector<Value> warmUpWith(const std::vector<WarmUpSample>& samples,
                                const WarmUpOptions& options = {}) const;

  /// Asks one replica. Throws InvalidArgument if the object, or its method, cannot be called.
  Signature signature(const CallOptions& options = {}) const;
  bool hasattr(std::string_view name) const;

  /// A session whose self() is that interpreter's replica. It shares one that the thread holds.
  InterpreterSession acquireSession() const;

  /// Frees the replicas, without waiting: a running call keeps its own until it returns.
  /// A later call loads them again.
  void unload() const;
  void unload(const Interpreter& interpreter) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ReplicaSet> replicas_;
  std::string method_;
};

}  // namespace pyplex
#pragma GCC visibility pop
