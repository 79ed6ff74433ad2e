// Weights exist once, writes stay private, and dropping a model frees it.
#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

/// Whether `make`, and calling its model everywhere, adds one copy of the heavy weights.
template <typename Make>
void expectOneCopy(Make make) {
  const std::int64_t before = pss();
  const ReplicatedObj model = make();
  callEverywhere(model);
  const std::int64_t added = pss() - before;
  // A sanitizer keeps freed memory for a while, and lets it go at any time.
  if (PYPLEX_IS_SANITIZED) return;
  EXPECT_GE(added, kHeavyBytes * 0.8);
  EXPECT_LE(added, kHeavyBytes * 1.1);
}

class HeavyModel : public ::testing::TestWithParam<const char*> {};

TEST_P(HeavyModel, ExistsOnceAndIsFreedWhenDropped) {
  // The first load also pays for the parts of torch that it imports.
  EXPECT_TRUE(matchesStock(loadModel(GetParam()), modelPath(GetParam())));
  ASSERT_TRUE(isFreedSoon("heavy"));
  expectOneCopy([] { return loadModel(GetParam()); });
  EXPECT_TRUE(isFreedSoon("heavy"));
}

INSTANTIATE_TEST_SUITE_P(Sharing, HeavyModel,
                         ::testing::Values("heavy.pt", "heavy_fx.pt", "heavy_hybrid.pt",
                                           "heavy_scripted.pt", "heavy.pt2",
                                           "heavy_first_format.pt2"));

TEST(Sharing, TwoCopiesOfAFileKeepOneCopyOfItsWeights) {
  {
    const ReplicatedObj first = loadModel("heavy.pt");
    const ReplicatedObj second =
        torchManager().loadPackageFromBytes(readFile(modelPath("heavy.pt")), "heavy2").loadModel();
    EXPECT_TRUE(matchesStock(second, modelPath("heavy.pt")));
    EXPECT_EQ(bytesInMemoryFiles("heavy") / kMiB, kHeavyBytes / kMiB);
  }
  EXPECT_TRUE(isFreedSoon("heavy"));
}

TEST(Sharing, AMovableExistsOnceAndIsFreedWhenDropped) {
  for (const char* name : {"heavy.pt", "heavy_fx.pt", "heavy_hybrid.pt"}) {
    SCOPED_TRACE(name);
    {
      const ReplicatedObj original = loadModel(name);
      callEverywhere(original);
      expectOneCopy([&] { return torchManager().createMovable(original.acquireSession().self()); });
    }
    EXPECT_TRUE(isFreedSoon("heavy"));
    EXPECT_TRUE(isFreedSoon("movable"));
  }
}

TEST(Sharing, AWriteStaysInItsOwnReplica) {
  for (const char* name : {"counter.pt", "counter_scripted.pt", "counter.pt2"}) {
    SCOPED_TRACE(name);
    const Package package = torchManager().loadPackage(modelPath(name));
    const ReplicatedObj first = package.loadModel();
    const ReplicatedObj second = package.loadModel();
    const auto count = [](const ReplicatedObj& model, std::size_t interpreter) {
      const auto session = torchManager().allInstances()[interpreter].acquireSession();
      return *model({input()}).toTensor().data<float>();
    };
    const float start = count(first, 0);
    EXPECT_EQ(count(first, 0), start + 1);
    EXPECT_EQ(count(first, 1), start);
    EXPECT_EQ(count(second, 0), start);
    first.unload();
    EXPECT_EQ(count(first, 0), start);
  }
}

TEST(Sharing, AReplicaOutlivesItsPackageAndCanStillLoadFromIt) {
  {
    const auto session = torchManager().acquire();
    const Obj replica = session.fromMovable(loadModel("lazy.pt"));
    session.exec("import gc; gc.collect()");
    EXPECT_EQ(replica({input()}).toValue().toTensor().toVector<float>().front(), -5);
  }
  EXPECT_TRUE(isFreedSoon("lazy"));
}

TEST(Sharing, FreeingAGraphLeavesAnotherItsSourceAndWrappedFunctions) {
  const InterpreterSession session = torchManager().acquire();
  const Obj kept = session.fromMovable(loadModel("fx.pt"));
  const std::string bytes = readFile(modelPath("heavy_fx.pt"));
  torchManager().loadPackageFromBytes(bytes, "passing").loadModel();
  ASSERT_TRUE(isFreedSoon("passing"));
  loadModel("mlp.pt");
  for (const char* text : {"__import__('inspect').getsource(x.forward)",
                           "__import__('torch').fx.symbolic_trace(x).code"}) {
    EXPECT_NE(evaluate(session, kept, text).toString().find("squash("), std::string::npos);
  }
}

TEST(Sharing, TheLoadThatImportsTorchIsFreedToo) {
  const InterpreterManager manager(1);
  const std::string bytes = readFile(modelPath("fx.pt"));
  callEverywhere(manager.loadPackageFromBytes(bytes, "first").loadModel(), manager);
  EXPECT_TRUE(isFreedSoon("first"));
  const auto session = manager.acquire();
  EXPECT_EQ(evaluate(session, session.import("sys"), "[m for m in x.modules if '<torch' in m]"),
            Value::list({}));
}

}  // namespace
}  // namespace pyplex::testing
