// Frozen: see README.md. A model.py, its signature, and splitting a large call.
// Its argument is a folder to write to.
#include <pyplex/batcher.h>
#include <pyplex/diagnostics.h>
#include <pyplex/pyplex.h>

#include <fstream>

#include "check.h"

int main(int argc, char** argv) {
  using namespace pyplex;
  CHECK(argc == 2);
  const std::string path = std::string(argv[1]) + "/counter.py";
  std::ofstream(path) << R"(
import pyplex
def load():
    def count(text: list[str]) -> list[int]:
        assert not pyplex.is_cancelled() and not pyplex.cancellation_check()()
        if not text:
            raise pyplex.InputError("empty")
        return [len(text)] * len(text)
    return count
)";
  const InterpreterManager manager(1);
  const Package package = manager.loadPackage(path);
  CHECK(package.kind() == PackageKind::Script && package.kind() != PackageKind::Pretrained);
  CHECK(inspectLoaded(package).kind == PackageKind::Script);

  LoadOptions loading;
  CHECK(!loading.trustRemoteCode);
  loading.imports = {"json"};
  const ReplicatedObj model = package.load(loading);
  const Signature signature = model.signature();
  const Signature::Output& output = signature.outputs.at(0);
  CHECK(output.name == "output_0" && output.dtype == DType::Int64 && output.shape == Shape{-1});
  CHECK(signature.batchRows == 0 && model({}, signature.example) == Value::list({1}));
  try {
    model({Value::list({})});
    CHECK(false);
  } catch (const PythonError& error) {
    CHECK(error.type() == "pyplex.InputError");
  }

  BatcherOptions batching;
  CHECK(!batching.splitLargeCalls);
  batching.maxRows = 2;
  const Value three = Value::list({"a", "b", "c"});
  CHECK(Batcher(model, batching)({three}) == Value::list({3, 3, 3}));
  batching.splitLargeCalls = true;
  CHECK(Batcher(model, batching)({three}) == Value::list({2, 2, 1}));
  std::puts("compatible");
}
