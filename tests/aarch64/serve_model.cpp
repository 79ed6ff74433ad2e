// Usage: serve_model PACKAGE COMPUTE_THREADS
//
// Serves the package that served_model.py exports on two interpreters at once, and prints what each
// one saw as a line of JSON.
#include <dlfcn.h>
#include <pyplex/pyplex.h>

#include <cstdio>
#include <future>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kCalls = 2;

// Debian's torch comes with a library, UCX, that patches this unless it is told not to.
std::string codeOfMmap() { return {static_cast<const char*>(dlsym(RTLD_DEFAULT, "mmap")), 32}; }

std::string serve(const pyplex::Interpreter& interpreter, const pyplex::ReplicatedObj& model,
                  const pyplex::Tensor& image) {
  // While the thread holds this session, its calls go to this interpreter.
  const pyplex::InterpreterSession session = interpreter.acquireSession();

  // torch throws this from C++, so it unwinds through private libraries.
  std::string error;
  try {
    model({pyplex::Tensor::zeros({1})});
  } catch (const pyplex::PythonError& thrown) {
    error = thrown.what();
  }

  pyplex::Value::Items scores;
  for (int call = 0; call < kCalls; ++call) {
    const std::vector<float> result = model({image}).toTensor().toVector<float>();
    scores.push_back(pyplex::Value::list({result.begin(), result.end()}));
  }
  const pyplex::Value report = pyplex::Value::dict({{"scores", pyplex::Value::list(scores)},
                                                    {"error", error},
                                                    {"facts", model.method("facts")()}});
  return session.global("json", "dumps")({report}).toValue().toString();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("Usage: serve_model PACKAGE COMPUTE_THREADS\n", stderr);
    return 2;
  }
  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.computeThreads = std::stoul(argv[2]);
  options.imports = {"torch"};
  const std::string original = codeOfMmap();
  const pyplex::InterpreterManager manager(options);
  if (codeOfMmap() != original) throw std::runtime_error("an interpreter has patched glibc's mmap");

  const pyplex::Package package = manager.loadPackage(argv[1]);
  const pyplex::ReplicatedObj model = package.loadModel();
  const std::string pixels = package.loadBinary("example", "image");
  const auto image = pyplex::Tensor::copyOf(pixels.data(), {1, 3, 32, 32}, pyplex::DType::Float32);

  std::vector<std::future<std::string>> reports;
  for (const pyplex::Interpreter& interpreter : manager.allInstances()) {
    reports.push_back(std::async(std::launch::async, serve, interpreter, model, image));
  }
  for (auto& report : reports) {
    std::puts(report.get().c_str());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
