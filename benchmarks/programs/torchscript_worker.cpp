// Usage: torchscript_worker N. N threads on one TorchScript module, with no Python, as a worker:
// see benchmarks/workers.py. Its inputs and outputs are files of torch.save.
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <future>
#include <iterator>
#include <vector>

#include "benchmarks/programs/commands.h"

namespace pyplex::benchmarks {
namespace {

/// The executor profiles a graph's first calls, and optimises it after them.
constexpr int kWarmUpCalls = 4;

void serve(std::size_t threads) {
  torch::jit::Module model;
  at::Tensor input;
  std::vector<at::Tensor> outputs(threads);

  const auto callFor = [&](std::size_t index, std::chrono::duration<double> duration) {
    const c10::InferenceMode mode;
    const at::Tensor own = input.clone();
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> elapsed{};
    at::Tensor output;
    double calls = 0;
    do {
      output = model.forward({own}).toTensor();
      ++calls;
      elapsed = std::chrono::steady_clock::now() - start;
    } while (elapsed < duration);
    outputs[index] = output;
    return calls / elapsed.count();
  };

  const auto load = [&](const std::string& path) {
    torch::jit::Module saved = torch::jit::load(path);
    model = torch::jit::optimize_for_inference(saved);
    return "ok";
  };
  const auto warm = [&](const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    input = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}}).toTensor();
    for (int i = 0; i < kWarmUpCalls; ++i) callFor(0, {});
    return "ok";
  };
  const auto run = [&](const std::string& seconds) {
    std::vector<std::future<double>> rates;
    for (std::size_t i = 0; i < threads; ++i) {
      rates.push_back(std::async(std::launch::async, callFor, i, toDuration(seconds)));
    }
    double total = 0;
    for (auto& rate : rates) total += rate.get();
    return std::to_string(total);
  };
  const auto save = [&](const std::string& prefix) {
    for (std::size_t i = 0; i < threads; ++i) {
      const std::vector<char> bytes = torch::jit::pickle_save(outputs[i]);
      std::ofstream(prefix + std::to_string(i) + ".pt", std::ios::binary)
          .write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    }
    return "ok";
  };
  serveCommands({{"load", load}, {"warm", warm}, {"run", run}, {"save", save}});
}

}  // namespace
}  // namespace pyplex::benchmarks

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("benchmarks/run starts this program");
  pyplex::benchmarks::serve(std::stoul(argv[1]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
