// Frozen: see README.md. What a long-running server needs: loading, warming, replacing, stopping.
// Its argument is the folder that conftest.py fills.
#include <pyplex/pyplex.h>

#include <array>
#include <map>
#include <unordered_map>

#include "check.h"

namespace {

using namespace pyplex;
using namespace std::chrono_literals;

void useContainers() {
  const std::vector<std::string> words{"a", "b"};
  const Args two{1, 2};
  CHECK(Value(words) == Value::list({"a", "b"}) && Args{words}.size() == 1);
  CHECK(Args{two}.size() == 2 && Value(std::array<int, 2>{1, 2}) == Value::list(two));
  CHECK(Value(std::map<std::string, int>{{"a", 1}}) == Value::dict({{"a", 1}}));
  CHECK(Value(std::unordered_map<int, Value>{{1, "a"}}) == Value::dict({{1, "a"}}));
}

void useSignature(const ReplicatedObj& model) {
  const Signature signature = model.method("shift").signature(CallOptions::withTimeout(600s));
  const Signature::Parameter& offset = signature.parameters.at(1);
  CHECK(offset.name == "offset" && offset.hasDefault && offset.annotation.empty());
  CHECK(offset.kind == Signature::Kind::PositionalOrKeyword && !signature.training);
  for (const auto other : {Signature::Kind::PositionalOnly, Signature::Kind::VarPositional,
                           Signature::Kind::KeywordOnly, Signature::Kind::VarKeyword}) {
    CHECK(offset.kind != other);
  }
  CHECK(model.method("shout").signature().parameters.at(0).annotation == "list[str]");
  CHECK_THROWS(InvalidArgument, model.method("training").signature());
}

void useModel(const Package& package) {
  const Tensor input = Tensor::fromVector<float>({1, 2});
  CHECK(package.load()({input}) == Tensor::fromVector<float>({2, 4}));

  LoadOptions loading;
  loading.pickle = "model/triple.pkl";
  loading.eval = true;
  loading.setUp = [](InterpreterSession&, Obj& replica) { replica.setattr("is_set_up", true); };
  loading.deadline = Clock::now() + 600s;
  const ReplicatedObj model = package.load(loading);
  CHECK(model.hasattr("is_set_up") && model({input}) == Tensor::fromVector<float>({3, 6}));

  WarmUpOptions warming;
  CHECK(!warming.deadline && !warming.rolling && !warming.recordGradients);
  CHECK(!warming.timeout);
  warming = {Clock::now() + 600s, true, true};
  CHECK(model.method("modes").warmUpWith({{}}, warming).at(0) == Value::tuple({false, true}));
  WarmUpSample sample;
  sample.args = {input};
  sample.kwargs = {{"offset", 1}};
  CHECK(model.method("shift").warmUpWith({sample, sample}).size() == 2);

  useSignature(model);
  try {
    model.method("shout")({std::vector<std::string>()});
    CHECK(false);
  } catch (const Error& error) {
    CHECK(error.summary() == "ValueError: nothing to shout");
  }
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2);
  useContainers();
  InterpreterOptions options;
  CHECK(options.replacement.limit == 0 && options.replacement.after == 0s);
  options.replacement = ReplacementPolicy{1, 1s, [](std::size_t, const std::exception_ptr&) {}};
  CHECK(options.replacement.onAttempt);
  const InterpreterManager manager(options);
  CHECK(resolvePython() == manager.options().python);
  CHECK(resolvePython(manager.options().python) == manager.options().python);
  useModel(manager.loadPackage(std::string(argv[1]) + "/model.pt"));
  CHECK(manager.stats().replacements == 0 && !manager.stats().replacingSince);
  CHECK(manager.stats().compiledCalls == 0 && manager.stats().eagerFallbacks == 0);
  for (const KeptMemory& kept : manager.stats().keptMemory) {
    CHECK(kept.interpreter < manager.size() && kept.heapBytes > 0 && !kept.reason.empty());
  }
  CHECK(inspectPackage(std::string(argv[1]) + "/model.pt").optimizationReport.empty());
  CHECK(manager.shutdown(Clock::now() + 600s));
  CHECK_THROWS(ShutdownError, manager.acquire());
  std::puts("compatible");
}
