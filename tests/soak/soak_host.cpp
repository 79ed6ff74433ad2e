// The soak's host for the C++ API. test_soak.py paces it and watches its memory.
//
// Each line of input names a chore, which runs during one burst from all the callers. The answer
// is a line of JSON that counts the outcomes so far. A wrong outcome ends the process.
#include <pyplex/pyplex.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <map>
#include <mutex>
#include <random>
#include <thread>

namespace {

using namespace pyplex;
using namespace std::chrono_literals;

constexpr int kCallers = 64;
/// These stay for the whole soak. The others are new threads in each burst.
constexpr int kLastingCallers = kCallers / 2;
constexpr int kCallsInBurst = 8;
/// The model "scale" takes these files in turn. Each multiplies by its number.
constexpr int kFactors[] = {2, 3, 5};

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "wrong outcome: %s\n", message.c_str());
  std::_Exit(EXIT_FAILURE);
}

void require(bool condition, const char* expectation) {
  if (!condition) fail(expectation);
}

template <typename Exception, typename Action>
Exception failureOf(Action action, const char* expectation) {
  try {
    action();
  } catch (const Exception& error) {
    return error;
  }
  fail(expectation);
}

Tensor row(float first, float second) { return Tensor::fromVector<float>({first, second}, {1, 2}); }

InterpreterOptions poolOptions() {
  InterpreterOptions options;
  options.interpreters = 2;
  options.computeThreads = 1;
  options.imports = {"torch"};
  options.maxQueuedCalls = 8;
  return options;
}

class Soak {
 public:
  explicit Soak(std::string folder) : folder_(std::move(folder)) {
    reload();
    methods_.preload();
    for (int i = 0; i < kLastingCallers; ++i) lasting_.emplace_back([this] { callInEachBurst(); });
  }

  ~Soak() {
    announce([this] { isOver_ = true; });
    for (std::thread& thread : lasting_) thread.join();
  }

  void burst(const std::string& chore) {
    isReplacing_ = chore == "replace";
    announce([this] {
      ++bursts_;
      unfinished_ = kLastingCallers;
    });
    std::vector<std::thread> fresh(kCallers - kLastingCallers);
    for (std::thread& thread : fresh) thread = std::thread([this] { call(); });
    run(chore);
    for (std::thread& thread : fresh) thread.join();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return unfinished_ == 0; });
    lock.unlock();
    // A lost lease or waiter shows as a hang here.
    while (manager_.stats().busy + manager_.stats().queued > 0) std::this_thread::sleep_for(1ms);
  }

  std::string outcomes() {
    const std::lock_guard lock(mutex_);
    std::string json;
    for (const auto& [name, number] : outcomes_) {
      json += (json.empty() ? "{\"" : ", \"") + name + "\": " + std::to_string(number);
    }
    return json + "}";
  }

 private:
  template <typename Change>
  void announce(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void count(const std::string& outcome) {
    const std::lock_guard lock(mutex_);
    ++outcomes_[outcome];
  }

  std::pair<ReplicatedObj, int> scale() {
    const std::lock_guard lock(mutex_);
    return scale_;
  }

  void reload() {
    const int factor = kFactors[loads_++ % std::size(kFactors)];
    std::pair loaded(
        manager_.loadPackage(folder_ + "/times" + std::to_string(factor) + ".pt").loadModel(),
        factor);
    loaded.first.warmUp({row(1, 1)});
    const std::lock_guard lock(mutex_);
    scale_.swap(loaded);
  }

  /// Takes every interpreter, until the queue is full.
  void overfill() {
    std::vector<std::future<Value>> queued;
    std::vector<InterpreterSession> sessions;
    for (const Interpreter& one : manager_.allInstances()) sessions.push_back(one.acquireSession());
    failureOf<QueueFull>(
        [&] {
          while (queued.size() <= manager_.options().maxQueuedCalls) {
            queued.push_back(methods_.method("total").callAsync({row(1, 2)}));
          }
        },
        "the queue has a bound");
    count("queue_full");
    sessions.clear();
    for (auto& sum : queued) require(sum.get().toTensor().data<float>()[0] == 3, "1 + 2 is 3");
  }

  void run(const std::string& chore) {
    if (chore == "reload") {
      reload();
    } else if (chore == "unload") {
      scale().first.unload();
      methods_.unload();
    } else if (chore == "overfill") {
      overfill();
    } else if (chore == "replace") {
      // Interpreter 0 stays, so that a leak inside it is never swept away.
      manager_.replace(1);
    } else {
      require(chore == "none", "the chore is known");
    }
    count(chore);
  }

  void callInEachBurst() {
    for (int done = 0;; ++done) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return isOver_ || bursts_ > done; });
      if (isOver_) return;
      lock.unlock();
      call();
      announce([this] { --unfinished_; });
    }
  }

  void call() {
    std::mt19937 random(++seed_);
    for (int i = 0; i < kCallsInBurst; ++i) {
      const auto number = static_cast<float>(random() % 1000000);
      const unsigned kind = random() % 100;
      try {
        count(kind < 70 ? multiply(kind % 5, number) : doSomethingElse(kind - 70, number));
      } catch (const QueueFull&) {
        count("queue_full");
      } catch (const std::exception& error) {
        fail("a call of kind " + std::to_string(kind) + " threw: " + error.what());
      }
    }
  }

  static Value throughCallback(const ReplicatedObj& model, Args args, const CallOptions& options) {
    const auto promise = std::make_shared<std::promise<Value>>();
    std::future<Value> future = promise->get_future();
    model.callAsync(std::move(args), {}, options,
                    [promise, calls = 0](Value result, const std::exception_ptr& error) mutable {
                      require(++calls == 1, "a callback runs once");
                      error ? promise->set_exception(error) : promise->set_value(std::move(result));
                    });
    return future.get();
  }

  const char* multiply(unsigned way, float number) {
    constexpr const char* kWays[] = {"call", "future", "callback", "session", "in_time"};
    const auto [model, factor] = scale();
    const Args args{row(number, 1)};
    Value result;
    if (way == 0) result = model(args);
    if (way == 1) result = model.callAsync(args).get();
    if (way == 2) result = throughCallback(model, args, {});
    if (way == 3) result = model.acquireSession().self()(args).toValue();
    try {
      // Some of these deadlines pass just as the call begins or ends.
      const std::chrono::microseconds timeout(static_cast<int>(number) % 50000);
      if (way == 4) result = model(args, {}, CallOptions::withTimeout(timeout));
    } catch (const Overloaded&) {
      return "shed";
    } catch (const DeadlineExceeded&) {
      return "too_late";
    }
    require(result == row(number * factor, factor), "the product is this call's and this model's");
    return kWays[way];
  }

  const char* doSomethingElse(unsigned kind, float number) {
    if (kind == 0) return neverEnd(number);
    if (kind < 3) return stream(number);
    if (kind < 5) {
      failureOf<PackageError>([&] { manager_.loadPackage(folder_ + "/truncated.pt"); },
                              "half a file is refused");
      return "bad_file";
    }
    if (kind < 10) {
      failureOf<ConversionError>([&] { methods_.method("result")({"object"}); },
                                 "an object does not convert");
      return "bad_result";
    }
    if (kind == 10) return cancel(number);
    if (kind < 20) {
      const auto error = failureOf<PythonError>([&] { methods_.method("rows")({row(-1, number)}); },
                                                "a negative input raises");
      require(error.message() == "a negative input", "the exception is the model's");
      return "raised";
    }
    const std::string digits = std::to_string(number);
    const Value loud = methods_.method("shout")({Value::list({"word " + digits})})["loud"];
    require(loud == Value::list({"WORD " + digits}), "the text is this call's");
    return "text";
  }

  const char* neverEnd(float number) {
    const ReplicatedObj rows = methods_.method("rows");
    const Args args{row(std::numeric_limits<float>::infinity(), number)};
    const CallOptions options = CallOptions::withTimeout(100ms);
    const bool waits = static_cast<int>(number) % 2 == 0;
    const auto error = failureOf<DeadlineExceeded>(
        [&] { waits ? rows(args, {}, options) : throughCallback(rows, args, options); },
        "an endless call misses its deadline");
    return std::string_view(error.what()).ends_with("running") ? "interrupted" : "too_late";
  }

  const char* cancel(float number) {
    const Cancellation cancellation;
    auto endless = methods_.method("rows").callAsync(
        {row(std::numeric_limits<float>::infinity(), number)}, {}, {.cancellation = cancellation});
    std::this_thread::sleep_for(std::chrono::microseconds(static_cast<int>(number) % 50000));
    cancellation.cancel();
    failureOf<Cancelled>([&] { endless.get(); }, "an endless call is cancelled");
    return "cancelled";
  }

  const char* stream(float number) try {
    ResultStream items =
        methods_.method("each_row").stream({Tensor::fromVector<float>({number, 1})});
    require(items.next()->toTensor().data<float>()[0] == number, "the item is this stream's");
    return "stream";
  } catch (const ShutdownError&) {
    require(isReplacing_, "only a replacement cuts a stream short");
    return "stream_cut_short";
  }

  const std::string folder_;
  const InterpreterManager manager_{poolOptions()};
  const ReplicatedObj methods_ = manager_.loadPackage(folder_ + "/methods.pt").loadModel();
  std::size_t loads_ = 0;
  std::atomic<unsigned> seed_{0};
  std::atomic<bool> isReplacing_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::pair<ReplicatedObj, int> scale_;
  std::map<std::string, long> outcomes_;
  int bursts_ = 0;
  int unfinished_ = 0;
  bool isOver_ = false;
  std::vector<std::thread> lasting_;
};

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "usage: soak_host FOLDER");
  installCrashReporter();
  Soak soak(argv[1]);
  for (std::string chore; std::getline(std::cin, chore);) {
    soak.burst(chore);
    std::cout << soak.outcomes() << std::endl;
  }
}
