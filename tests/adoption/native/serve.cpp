#include "serve.h"

#include <pyplex/pyplex.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <numeric>
#include <vector>

namespace {

/// The file that holds the malloc which Python's own code calls.
constexpr const char* kFindAllocator = R"(
import ctypes

address = ctypes.cast(ctypes.pythonapi.malloc, ctypes.c_void_p).value
for line in open("/proc/self/maps"):
    start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
    if start <= address < end:
        allocator = line.split()[-1]
)";

void checkAllocator(const pyplex::InterpreterSession& session, const char* wanted) {
  session.exec(kFindAllocator);
  const std::string found = session.eval("allocator").toValue().toString();
  if (found.find(wanted) == std::string::npos) throw std::runtime_error("malloc is in " + found);
}

/// The total of one row of the model's result.
float total(const pyplex::Interpreter& interpreter, const pyplex::ReplicatedObj& model,
            const std::vector<float>& row) {
  const pyplex::InterpreterSession session = interpreter.acquireSession();
  if (const char* allocator = std::getenv("ALLOCATOR")) checkAllocator(session, allocator);
  try {
    model({pyplex::Tensor::zeros({3})});
    throw std::runtime_error("the model took a row of the wrong length");
  } catch (const pyplex::PythonError& error) {
    if (error.type() != "RuntimeError") throw;
  }
  const auto scores = model({pyplex::Tensor::fromVector(row)}).toTensor().toVector<float>();
  return std::accumulate(scores.begin(), scores.end(), 0.0F);
}

}  // namespace

int servePackage(const char* path) try {
  const pyplex::InterpreterManager manager(2);
  const pyplex::ReplicatedObj model = manager.loadPackage(path).loadModel();
  const std::vector<pyplex::Interpreter> interpreters = manager.allInstances();
  auto first = std::async(std::launch::async, [&] {
    return total(interpreters[0], model, {0, 1, 2, 3});
  });
  const float second = total(interpreters[1], model, {4, 5, 6, 7});
  std::printf("totals: %g %g\n", first.get(), second);
  return std::fflush(stdout);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
