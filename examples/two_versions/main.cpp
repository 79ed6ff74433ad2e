// Runs two environments, with different versions of Python and torch, in one process. A tensor
// that one of them makes goes to the other without a copy.
//
//   scripts/build --python OLD_PYTHON --python NEW_PYTHON
//   build/examples/two_versions OLD_PYTHON NEW_PYTHON

#include <pyplex/pyplex.h>

#include <cstdio>

namespace {

constexpr const char* kSource = R"(
import os, platform, torch

def describe():
    return f"Python {platform.python_version()}, torch {torch.__version__}, process {os.getpid()}"

def squares(count):
    return torch.arange(count, dtype=torch.float32) ** 2

def total(tensor):
    return f"the sum is {tensor.sum().item():g}, at {tensor.data_ptr():#x}"
)";

pyplex::InterpreterOptions optionsFor(const char* python) {
  pyplex::InterpreterOptions options;
  options.python = python;
  return options;
}

/// One environment, and the module above in it.
struct Side {
  explicit Side(const char* python) : manager(optionsFor(python)) {
    manager.registerModuleSource("demo", kSource);
    demo = manager.replicate([](pyplex::InterpreterSession& in) { return in.import("demo"); });
  }

  pyplex::InterpreterManager manager;
  pyplex::ReplicatedObj demo;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("Usage: two_versions PYTHON PYTHON\n", stderr);
    return 2;
  }
  const Side first(argv[1]);
  const Side second(argv[2]);

  const pyplex::Tensor squares = first.demo.method("squares")({10}).toTensor();
  for (const Side* side : {&first, &second}) {
    std::printf("%s: %s\n", side->demo.method("describe")().toString().c_str(),
                side->demo.method("total")({squares}).toString().c_str());
  }
} catch (const pyplex::Error& error) {
  std::fprintf(stderr, "two_versions: %s\n", error.what());
  return 1;
}
