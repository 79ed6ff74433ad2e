// A model's life in a server: it is loaded, warmed, called in batches and shut down, each in time.
#include <pyplex/pyplex.h>

#include <chrono>
#include <future>
#include <iostream>
#include <vector>

using namespace std::chrono_literals;

int main(int argc, char** argv) try {
  if (argc != 2) throw pyplex::InvalidArgument("usage: service MODEL.pt");
  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.imports = {"torch"};
  options.replacement.limit = 4;
  options.replacement.after = 10s;
  const pyplex::InterpreterManager manager(options);

  pyplex::LoadOptions loading;
  loading.eval = true;
  loading.deadline = pyplex::Clock::now() + 5min;
  const pyplex::ReplicatedObj model = manager.loadPackage(argv[1]).load(loading);

  pyplex::WarmUpSample sample;
  sample.args = {pyplex::Tensor::zeros({1, 3})};
  pyplex::WarmUpOptions warming;
  warming.deadline = loading.deadline;
  model.warmUpWith({sample}, warming);

  // Each request is one row. The second has the wrong width.
  const std::vector<std::vector<float>> requests{{1, 1, 1}, {2, 2}, {3, 3, 3}};
  const pyplex::Batcher batcher(model);
  std::vector<std::future<pyplex::Value>> replies;
  replies.reserve(requests.size());
  for (const std::vector<float>& row : requests) {
    const auto width = static_cast<std::int64_t>(row.size());
    const auto input = pyplex::Tensor::fromVector(row, {1, width});
    replies.push_back(batcher.callAsync({input}, {}, pyplex::CallOptions::withTimeout(30s)));
  }
  for (std::future<pyplex::Value>& reply : replies) {
    try {
      std::cout << pyplex::Value(reply.get().toTensor().toVector<float>()) << '\n';
    } catch (const pyplex::Error& error) {
      std::cout << error.summary() << '\n';
    }
  }

  return manager.shutdown(pyplex::Clock::now() + 30s) ? 0 : 1;
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
