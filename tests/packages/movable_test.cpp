// Copying an object from one interpreter to all of them.
#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

/// Runs `code` in the first interpreter, and makes a movable of its variable `made`.
ReplicatedObj make(const std::string& code, const InterpreterManager& manager = torchManager()) {
  const auto session = manager.allInstances()[0].acquireSession();
  session.exec(code);
  ReplicatedObj movable = manager.createMovable(session.eval("made"));
  session.exec("del made");
  return movable;
}

/// Evaluates an expression about `x`, the replica in one interpreter.
Value ask(const ReplicatedObj& movable, const std::string& expression, std::size_t interpreter = 1,
          const InterpreterManager& manager = torchManager()) {
  const auto session = manager.allInstances()[interpreter].acquireSession();
  return evaluate(session, session.fromMovable(movable), expression);
}

class MovedModel : public ::testing::TestWithParam<const char*> {};

TEST_P(MovedModel, OutlivesThePackageThatItCameFrom) {
  const ReplicatedObj movable =
      torchManager().createMovable(loadModel(GetParam()).acquireSession().self());
  EXPECT_TRUE(matchesStock(movable, modelPath(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(Movable, MovedModel,
                         ::testing::Values("mlp.pt", "fx.pt", "hybrid.pt", "postponed.pt",
                                           "lazy.pt", "scripted.pt", "traced.pt", "frozen.pt"));

TEST(Movable, APlainObjectNeedsNeitherTorchNorAFile) {
  const InterpreterManager manager(2);
  const std::int64_t before = bytesInMemoryFiles("movable");
  const ReplicatedObj movable = make(
      "import fractions, math; made = {'half': fractions.Fraction(1, 2), 'math': math}", manager);
  EXPECT_LE(bytesInMemoryFiles("movable"), before);
  for (const std::size_t interpreter : {0, 1}) {
    EXPECT_EQ(ask(movable, "x['math'].ceil(x['half'])", interpreter, manager), 1);
    EXPECT_EQ(ask(movable, "'torch' in __import__('sys').modules", interpreter, manager), false);
  }
}

TEST(Movable, KeepsAliasesAndKeepsWritesPrivate) {
  const ReplicatedObj movable = make(R"(
import numpy, torch
base = torch.arange(6.0)
made = [base, base[2:].view(2, 2).t(), base.view(torch.int32), torch.empty(0), numpy.arange(3)]
)");
  torchManager().allInstances()[0].acquireSession().exec("base.zero_()");

  ask(movable, "(x[0][3].fill_(-1), x[4].fill(7))");
  EXPECT_EQ(ask(movable, "x[1].tolist() == [[2, 4], [-1, 5]]"), true);
  EXPECT_EQ(ask(movable, "x[2].data_ptr() == x[0].data_ptr() and x[3].numel() == 0"), true);
  EXPECT_EQ(ask(movable, "x[4].tolist() == [7, 7, 7]"), true);
  EXPECT_EQ(ask(movable, "x[0].tolist() == [0, 1, 2, 3, 4, 5]", 0), true);
  EXPECT_EQ(ask(movable, "x[4].tolist() == [0, 1, 2]", 0), true);
}

TEST(Movable, KeepsAliasesBetweenTorchScriptAndEagerModules) {
  const ReplicatedObj movable =
      torchManager().createMovable(loadModel("hybrid.pt").acquireSession().self());
  EXPECT_EQ(ask(movable, "x.weight.data_ptr() == next(x.inner.parameters()).data_ptr()"), true);
}

TEST(Movable, UsesTheSameClassesAsItsPackage) {
  const ReplicatedObj model = loadModel("postponed.pt");
  const ReplicatedObj movable = torchManager().createMovable(model.acquireSession().self());
  EXPECT_EQ(ask(movable, "id(type(x))"), ask(model, "id(type(x))"));
}

TEST(Movable, CarriesCodeFromTorchsOwnImporter) {
  const std::string path = modelPath("mlp.pt");
  const ReplicatedObj movable =
      make("import torch.package\nmade = torch.package.PackageImporter('" + path +
           "').load_pickle('model', 'model.pkl')");
  EXPECT_TRUE(matchesStock(movable, path));
}

TEST(Movable, SetUpRunsOnEachReplica) {
  const auto session = torchManager().acquire();
  const ReplicatedObj movable = torchManager().createMovable(
      session.global("torch.nn", "Dropout")(),
      [](InterpreterSession&, Obj& replica) { replica.attr("eval")(); });
  EXPECT_EQ(movable({input()}), Value(input()));
  EXPECT_EQ(ask(movable, "x.training"), false);
}

TEST(Movable, ErrorsAreNamed) {
  EXPECT_THROW(make("import threading; made = threading.Lock()"), PythonError);
  const Obj withoutSession = torchManager().acquire().eval("[]");
  EXPECT_THROW(torchManager().createMovable(withoutSession), SessionError);
}

}  // namespace
}  // namespace pyplex::testing
