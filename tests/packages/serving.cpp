#include "tests/packages/serving.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace pyplex::testing {

ReplicatedObj loadModel(const std::string& name) {
  return torchManager().loadPackage(modelPath(name)).loadModel();
}

Tensor input() {
  return Tensor::fromVector<float>({0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875}, {2, 4});
}

std::vector<Value> callEverywhere(const ReplicatedObj& model, const InterpreterManager& manager) {
  std::vector<Value> results;
  for (const Interpreter& interpreter : manager.allInstances()) {
    const InterpreterSession session = interpreter.acquireSession();
    results.push_back(model({input()}));
  }
  return results;
}

::testing::AssertionResult matchesStock(const ReplicatedObj& model, const std::string& path,
                                        const InterpreterManager& manager) {
  std::vector<float> expected;
  std::istringstream text(readFile(path + ".expected"));
  for (float number = 0; text >> number;) expected.push_back(number);

  for (const Value& result : callEverywhere(model, manager)) {
    const std::vector<float> actual = result.toTensor().toVector<float>();
    const auto isClose = [](float a, float b) { return std::abs(a - b) < 1e-5; };
    if (!std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), isClose)) {
      return ::testing::AssertionFailure() << path << " gave " << ::testing::PrintToString(actual)
                                           << ", not " << ::testing::PrintToString(expected);
    }
  }
  return ::testing::AssertionSuccess();
}

Value evaluate(const InterpreterSession& session, const Obj& object,
               const std::string& expression) {
  return session.eval("lambda x: " + expression)({object}).toValue();
}

bool isFreedSoon(std::string_view label) {
  const std::string mapping = "memfd:pyplex:" + std::string(label);
  return eventually([&] {
    return bytesInMemoryFiles(label) == 0 &&
           readFile("/proc/self/maps").find(mapping) == std::string::npos;
  });
}

}  // namespace pyplex::testing
