// Serves the ResNet-18 that package.py wrote, from 2 threads on 2 interpreters.
#include <pyplex/pyplex.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <vector>

namespace {

constexpr int kInterpreters = 2;
constexpr std::chrono::seconds kDuration(2);

void check(const pyplex::Tensor& scores, const pyplex::Tensor& expected) {
  if (scores.shape() != expected.shape()) throw pyplex::Error("the scores have the wrong shape");
  const std::vector<float> got = scores.toVector<float>();
  const std::vector<float> wanted = expected.toVector<float>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    // Another number of compute threads sums in another order.
    const bool close = std::abs(got[i] - wanted[i]) <= 1e-4F * (1 + std::abs(wanted[i]));
    if (!close) throw pyplex::Error("the scores differ from stock Python's");
  }
}

void serve(const char* path) {
  const pyplex::InterpreterManager manager(kInterpreters);
  const pyplex::Package package = manager.loadPackage(path);
  const pyplex::ReplicatedObj model = package.loadPickle("model", "model.pkl");

  // The package also holds an image, and the scores that stock Python gave it.
  const pyplex::Value example =
      package.loadPickle("check", "example.pkl").acquireSession().self().toValue();
  const pyplex::Tensor image = example["image"].toTensor();
  const pyplex::Tensor expected = example["scores"].toTensor();
  model.warmUp({image});

  const auto start = pyplex::Clock::now();
  const auto caller = [&] {
    int calls = 0;
    do {
      check(model({image}).toTensor(), expected);
      ++calls;
    } while (pyplex::Clock::now() - start < kDuration);
    return calls;
  };
  std::vector<std::future<int>> callers(kInterpreters);
  for (auto& each : callers) each = std::async(std::launch::async, caller);
  int calls = 0;
  for (auto& each : callers) calls += each.get();
  const std::chrono::duration<double> elapsed = pyplex::Clock::now() - start;

  std::printf("All %d results match stock Python's.\n", calls);
  std::printf("Throughput: %.1f images per second on %d interpreters\n", calls / elapsed.count(),
              kInterpreters);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s resnet.pt\n", argv[0]);
    return 2;
  }
  try {
    serve(argv[1]);
  } catch (const pyplex::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
