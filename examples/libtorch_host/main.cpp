// Usage: libtorch_host PACKAGE
//
// Prepares a batch with the host's own libtorch, runs a packaged Python model on it, and goes on
// with the result in libtorch. No tensor is copied. The model takes rows of four numbers.
#include <ATen/ops/arange.h>
#include <pyplex/torch.h>

#include <cstdio>
#include <exception>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("Usage: libtorch_host PACKAGE\n", stderr);
    return 2;
  }
  const pyplex::InterpreterManager manager(2);
  const pyplex::ReplicatedObj model = manager.loadPackage(argv[1]).loadModel();

  const at::Tensor batch = at::arange(8, at::kFloat).view({2, 4});
  const at::Tensor scores = pyplex::toTorch(model({pyplex::fromTorch(batch)}).toTensor());

  const at::Tensor totals = scores.sum(1);
  std::printf("totals: %g %g\n", totals[0].item<double>(), totals[1].item<double>());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
