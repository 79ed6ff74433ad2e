// The gradient mode of a call that starts before torch has been imported.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kModel = R"(
import sys
def enabled():
    import torch
    return (torch.ones(1, requires_grad=True) * 2).requires_grad
class Model:
    def __call__(self): return "torch" in sys.modules, enabled()
    def around(self, inner): return inner(), enabled()
    def items(self):
        yield "torch" in sys.modules
        yield enabled()
        import torch
        with torch.enable_grad():
            yield enabled()
            yield enabled()
    def until_closed(self):
        try: yield
        finally: self.when_closed = enabled()
    def closed_with(self): return getattr(self, "when_closed", None)
f = Model()
)";

class BeforeTorch : public ::testing::Test {
 protected:
  /// The mode that this thread is left with.
  Value modeInASession() const { return model_.acquireSession().self()().toValue().toList()[1]; }

  const InterpreterManager manager_{optionsFor(1)};
  const ReplicatedObj model_ = define(manager_, kModel);
  const CallOptions recording_{.recordGradients = true};
};

TEST_F(BeforeTorch, ACallThatImportsItHasGradientsOff) {
  EXPECT_EQ(model_(), Value::tuple({false, false}));
  EXPECT_EQ(modeInASession(), Value(true));
  const InterpreterSession session = manager_.acquire();
  session.exec("import torch");
  EXPECT_EQ(session
                .eval("{type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__}"
                      " == {'SourceFileLoader'}")
                .toValue(),
            Value(true));
}

TEST_F(BeforeTorch, AnEarlierCallLeavesNoModeBehind) {
  EXPECT_EQ(model_.method("closed_with")(), Value());
  EXPECT_EQ(model_.acquireSession().self()().toValue(), Value::tuple({false, true}));
}

TEST_F(BeforeTorch, NestedCallsKeepTheirOwnModes) {
  const InterpreterSession session = manager_.acquire();
  const Obj inner =
      session.fromFunction([&](const Args&, const Kwargs&) { return model_({}, {}, recording_); });
  EXPECT_EQ(model_.method("around")({inner}), Value::tuple({Value::tuple({false, true}), false}));
  EXPECT_EQ(modeInASession(), Value(true));
}

TEST_F(BeforeTorch, StreamsHaveTheirModesWhicheverOfThemImportsIt) {
  ResultStream importing = model_.method("items").stream();
  ResultStream other = model_.method("items").stream();
  ResultStream recording = model_.method("items").stream({}, {}, recording_);
  std::optional<ResultStream> dropped = model_.method("until_closed").stream();
  dropped->next();
  for (ResultStream* stream : {&importing, &other, &recording}) {
    EXPECT_EQ(stream->next(), Value(false));
  }
  for (ResultStream* stream : {&importing, &other}) {
    EXPECT_EQ(stream->next(), Value(false));
    // A mode that the generator sets for itself lasts from one item to the next.
    EXPECT_EQ(stream->next(), Value(true));
    EXPECT_EQ(stream->next(), Value(true));
  }
  EXPECT_EQ(recording.next(), Value(true));
  dropped.reset();
  EXPECT_TRUE(eventually([&] { return model_.method("closed_with")() != Value(); }));
  EXPECT_EQ(model_.method("closed_with")(), Value(false));
}

TEST_F(BeforeTorch, PythonSetsTheModeIfLibc10LacksTheSymbols) {
  manager_.acquire().exec(R"(
from _pyplex import torch_compat
torch_compat.SET_GRAD_MODE_SYMBOL = "no_such_symbol"
)");
  EXPECT_EQ(model_(), Value::tuple({false, false}));
  EXPECT_EQ(modeInASession(), Value(true));
  manager_.acquire().exec(R"(
import torch, unittest.mock
torch.set_grad_enabled = unittest.mock.Mock(wraps=torch.set_grad_enabled)
)");
  EXPECT_EQ(model_(), Value::tuple({true, false}));
  EXPECT_EQ(
      manager_.acquire().eval("[c.args[0] for c in torch.set_grad_enabled.mock_calls]").toValue(),
      Value::list({false, true}));
}

}  // namespace
}  // namespace pyplex::testing
