// The host of test_growth.py, which measures each step from outside.
//
// Each line of input is a step. The answer is the line "true" once it is done, with every result
// checked. What a step makes stays until "drop", so that the next one cannot reuse its memory.
#include <pyplex/pyplex.h>

#include <functional>
#include <future>
#include <iostream>
#include <sstream>
#include <thread>

namespace {

using namespace pyplex;

constexpr int kCallsEach = 20;

void checkProduct(const Value& result, float expected) {
  if (result != Tensor::fromVector<float>({expected})) throw std::runtime_error("a wrong answer");
}

class Steps {
 public:
  explicit Steps(const InterpreterOptions& options) : manager_(options) {}
  ~Steps() { release_.set_value(); }

  void run(const std::string& line) {
    std::istringstream words(line);
    std::string step;
    std::string path;
    std::size_t count = 0;
    words >> step >> count >> std::ws;
    std::getline(words, path);
    if (step == "callers") return callFromThreads(count);
    if (step == "queue") return queueCalls(count);
    if (step == "drop") return drop(count);
    for (std::size_t i = 0; i < count; ++i) load(step, path);
  }

 private:
  static Args input(float number) { return {Tensor::fromVector<float>({number})}; }

  void keep(ReplicatedObj model) {
    model.warmUp(input(1));
    checkProduct(model(input(3)), 6);
    models_.push_back(std::move(model));
  }

  void load(const std::string& step, const std::string& path) {
    const Package package = manager_.loadPackage(path);
    if (step == "model") return keep(package.loadModel());
    if (step == "movable") {
      return keep(manager_.createMovable(package.loadModel().acquireSession().self()));
    }
    if (step != "pickles") throw std::runtime_error("there is no step " + step);
    for (const std::string& pickle : package.pickles()) {
      keep(package.loadPickle("model", pickle.substr(pickle.find('/') + 1)));
    }
  }

  void drop(std::size_t count) {
    while (count-- > 0) {
      models_.pop_back();
      // An interpreter frees a replica at its next operation.
      for (const Interpreter& one : manager_.allInstances()) one.acquireSession().exec("");
    }
  }

  /// All the callers are queued before the first is served. They then stay, idle.
  void callFromThreads(std::size_t count) {
    std::vector<std::future<void>> outcomes;
    {
      const InterpreterSession holdingUp = manager_.acquire();
      for (std::size_t i = 0; i < count; ++i) {
        std::packaged_task<void()> calls([model = models_.at(0), number = static_cast<float>(i)] {
          for (int call = 0; call < kCallsEach; ++call) {
            checkProduct(model(input(number)), 2 * number);
          }
        });
        outcomes.push_back(calls.get_future());
        threads_.push_back(
            std::async(std::launch::async, [this, task = std::move(calls)]() mutable {
              task();
              released_.wait();
            }));
      }
      while (manager_.stats().queued < count) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
    for (std::future<void>& outcome : outcomes) outcome.get();
  }

  /// Asynchronous calls with deadlines, all queued at once. Their results stay.
  void queueCalls(std::size_t count) {
    std::vector<std::future<Value>> futures;
    {
      const InterpreterSession holdingUp = manager_.acquire();
      const CallOptions options = CallOptions::withTimeout(std::chrono::hours(1));
      while (futures.size() < count) {
        futures.push_back(models_.at(0).callAsync(input(futures.size()), {}, options));
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      checkProduct(results_.emplace_back(futures[i].get()), 2.0F * i);
    }
  }

  const InterpreterManager manager_;
  std::vector<ReplicatedObj> models_;
  std::vector<Value> results_;
  std::promise<void> release_;
  const std::shared_future<void> released_ = release_.get_future().share();
  std::vector<std::future<void>> threads_;
};

}  // namespace

int main() {
  InterpreterOptions options;
  options.computeThreads = 1;
  options.imports = {"torch"};
  options.maxQueuedCalls = SIZE_MAX;
  Steps steps(options);
  for (std::string line; std::getline(std::cin, line);) {
    steps.run(line);
    std::cout << "true" << std::endl;
  }
}
