// The modes that a call leaves on do not reach the next one.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kModel = R"(
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
class Function(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None): raise ValueError
class Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None): raise ValueError
kept = []
def enter(mode): kept.append(mode), mode.__enter__()
def f(code):
    if code: return exec(code, globals())
    y = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
    with torch.autocast("cpu"): lowered = torch.ones(2, 2) @ torch.ones(2, 2)
    return str((y.dtype, y.device, y.requires_grad, y.is_inference(), lowered.dtype))
)";

TEST(ThreadModes, TheNextCallStartsWithThemAsTheyWere) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj model = define(manager, kModel);
  const Value expected = model({""});
  for (const char* code :
       {"enter(torch.autocast('cpu', torch.float16))", "enter(torch.enable_grad())",
        "enter(torch.inference_mode())", "enter(torch.device('meta'))",
        "torch.set_default_device('meta')", "enter(Function())", "enter(Dispatch())"}) {
    model({code});
    EXPECT_EQ(model({""}), expected) << code;
  }

  const InterpreterSession session = manager.acquire();
  session.exec("import torch; torch.set_default_device('meta')");
  const Value onMeta = model({""});
  EXPECT_NE(onMeta, expected);
  model({"torch.set_default_device('cpu')"});
  EXPECT_EQ(model({""}), onMeta);
  session.exec("torch.set_default_device(None)");
}

}  // namespace
}  // namespace pyplex::testing
