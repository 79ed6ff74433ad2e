// The slow cases: other versions of torch, and a file over 4 GiB.
#include <cstdlib>
#include <stdexcept>

#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

/// The Python that a variable names, or the default one for "".
InterpreterManager start(const std::string& variable) {
  const char* python = variable.empty() ? "" : std::getenv(variable.c_str());
  if (!python) throw std::runtime_error(variable + " is not set: run scripts/test --full");
  return InterpreterManager(InterpreterOptions{.interpreters = 2, .python = python});
}

class EachTorch : public ::testing::TestWithParam<std::string> {};

TEST_P(EachTorch, LoadsAndMovesWhatEveryTorchWrote) {
  const InterpreterManager manager = start(GetParam());
  for (const char* writer : {"oldest", "all", "newest"}) {
    for (const char* name : {"mlp.pt", "fx.pt", "hybrid.pt", "postponed.pt", "unlisted_numpy.pt",
                             "scripted.pt", "traced.pt", "frozen.pt"}) {
      const std::string path = modelPath(name, writer);
      const ReplicatedObj model = manager.loadPackage(path).loadModel();
      EXPECT_TRUE(matchesStock(model, path, manager));
      const ReplicatedObj movable = manager.createMovable(model.acquireSession().self());
      EXPECT_TRUE(matchesStock(movable, path, manager));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Versions, EachTorch,
                         ::testing::Values("PYPLEX_TEST_OLDEST_PYTHON", "",
                                           "PYPLEX_TEST_NEWEST_PYTHON"));

TEST(Versions, TheNewestTorchRunsExports) {
  const InterpreterManager manager = start("PYPLEX_TEST_NEWEST_PYTHON");
  for (const char* writer : {"all", "newest"}) {
    const std::string path = modelPath("exported.pt2", writer);
    EXPECT_TRUE(matchesStock(manager.loadPackage(path).loadModel(), path, manager));
  }
}

TEST(Versions, TheOldestTorchSaysThatItLacksExports) {
  const InterpreterManager manager = start("PYPLEX_TEST_OLDEST_PYTHON");
  EXPECT_TRUE(failsSaying([&] { manager.loadPackage(modelPath("exported.pt2")).loadModel(); },
                          {"exported.pt2 is a .pt2 export, which torch 1.13"}));
}

TEST(Huge, LoadsAFileOverFourGibibytes) {
  const ReplicatedObj tensors =
      torchManager().loadPackage(modelPath("huge.pt", "huge")).loadModel();
  for (const Interpreter& interpreter : torchManager().allInstances()) {
    const auto session = interpreter.acquireSession();
    EXPECT_EQ(evaluate(session, session.fromMovable(tensors),
                       "x[0][[0, 1 << 32, -1]].tolist() + x[1].tolist()"),
              Value::list({1, 2, 3, 4, 5}));
  }
}

}  // namespace
}  // namespace pyplex::testing
