// Package::load's options. tests/packages has the kinds of file.

#include "tests/runtime/blocker.h"

namespace pyplex::testing {
namespace {

/// A torch.package whose one pickle, nets.small/net.pkl, is a dropout layer in training mode.
Package dropoutPackage(const InterpreterManager& manager) {
  const InterpreterSession session = manager.acquire();
  session.exec(R"(
import io, torch.package
file = io.BytesIO()
with torch.package.PackageExporter(file) as exporter:
    exporter.extern("**")
    exporter.save_pickle("nets.small", "net.pkl", torch.nn.Dropout())
)");
  return manager.loadPackageFromBytes(session.eval("file.getvalue()").toValue().toBytes());
}

TEST(Load, ChoosesThePickleAndTheMode) {
  const Package package = dropoutPackage(torchManager());
  EXPECT_TRUE(package.load().signature().training);
  for (const char* pickle : {"nets.small/net.pkl", "nets/small/net.pkl"}) {
    const Signature signature = package.load({.pickle = pickle, .eval = true}).signature();
    EXPECT_FALSE(signature.training);
    EXPECT_EQ(signature.parameters.at(0).name, "input");
  }
  EXPECT_ERROR(InvalidArgument, "package/resource", package.load({.pickle = "net.pkl"}));
  EXPECT_ERROR(PackageError, "nets.small/net.pkl", package.load({.pickle = "nets/other.pkl"}));
}

TEST(Load, GivesUpAtItsDeadline) {
  const Package package = dropoutPackage(torchManager());
  Blocker blocker(torchManager());
  const ReplicaSetUp hang = [](InterpreterSession& session, Obj&) {
    session.global("blocker", "block")();
  };
  EXPECT_THROW(package.load({.setUp = hang, .deadline = Clock::now() + 100ms}), DeadlineExceeded);
  blocker.release();
  EXPECT_TRUE(eventually([] { return torchManager().stats().busy == 0; }));
}

}  // namespace
}  // namespace pyplex::testing
