// What one model's code sets, and whether another model sees it.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// A torch.package whose module runs `code`, and whose model returns `result`.
Package packageThatRuns(const std::string& code, const std::string& result = "None") {
  const InterpreterSession session = torchManager().acquire();
  session.exec(R"(
def package(source):
    import io, torch.package
    with torch.package.PackageExporter(file := io.BytesIO()) as exporter:
        exporter.extern("**")
        exporter.save_source_string("code", source, dependencies=False)
        exporter.save_source_string("needs", "import os, sys, threading, time, torch, colorsys")
        exporter.save_binary("model", "model.pkl", b"ccode\nmodel\n.")
    return file.getvalue()
)");
  const std::string source =
      "import os, sys, threading, time, torch\n" + code + "\ndef model(): return " + result + "\n";
  return torchManager().loadPackageFromBytes(session.eval("package")({source}).toValue().toBytes());
}

constexpr const char* kSettings =
    "[str(torch.get_default_dtype()), torch.are_deterministic_algorithms_enabled(), "
    "torch.backends.mkldnn.enabled, torch.get_float32_matmul_precision()]";

TEST(ModelsApart, EachHasItsOwnSettings) {
  const InterpreterSession session = torchManager().acquire();
  const ReplicatedObj before = packageThatRuns("", kSettings).load();
  const ReplicatedObj odd = packageThatRuns(R"(
torch.set_default_dtype(torch.float64)
torch.use_deterministic_algorithms(True)
torch.backends.mkldnn.enabled = False
torch.set_float32_matmul_precision("medium"))",
                                            kSettings)
                                .load();
  const ReplicatedObj after = packageThatRuns("", kSettings).load();
  const ReplicatedObj late = packageThatRuns("", "torch.set_default_dtype(torch.float16)").load();
  const Value usual = Value::list({"torch.float32", false, true, "highest"});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(odd(), Value::list({"torch.float64", true, false, "medium"}));
    EXPECT_EQ(odd.stream({}).next(), Value("torch.float64"));
    EXPECT_EQ(before(), usual);
    late();
    EXPECT_EQ(after(), usual);
  }
}

TEST(ModelsApart, WhatTheHostSetsHoldsForEveryModel) {
  const InterpreterSession session = torchManager().acquire();
  const ReplicatedObj model = packageThatRuns("", "str(torch.get_default_dtype())").load();
  for (const std::string dtype : {"torch.float64", "torch.float32"}) {
    session.exec("import torch; torch.set_default_dtype(" + dtype + ")");
    EXPECT_EQ(model(), Value(dtype));
  }
}

/// Loads it, and then runs `undo`.
std::string sideEffectsOf(const std::string& code, const std::string& undo = "") {
  const InterpreterSession session = torchManager().acquire();
  std::string effects;
  try {
    packageThatRuns(code).load({.onSideEffect = [&](const std::string& one) { effects += one; }});
  } catch (const PythonError& error) {
    effects += ", and " + error.type();
  }
  session.exec("import os, sys, torch, colorsys\n" + undo);
  return effects;
}

TEST(ModelsApart, ALibraryMayDefineOperatorsButNotChangeTorch) {
  torchManager().registerModuleSource("with_operator", R"(
import torch
library = torch.library.Library("installed", "DEF")
library.define("twice(Tensor x) -> Tensor"))");
  torchManager().registerModuleSource(
      "with_patch", "import torch\ntorch.saved = torch.selu\ntorch.selu = lambda x: x");
  const std::string import = "sys.modules['importlib'].import_module";
  EXPECT_EQ(sideEffectsOf(import + "('with_operator')"), "");
  EXPECT_EQ(sideEffectsOf(import + "('with_patch')", "torch.selu = vars(torch).pop('saved')"),
            "replaces torch.selu");
}

TEST(ModelsApart, SideEffectsAreReported) {
  EXPECT_EQ(sideEffectsOf("import colorsys; torch.set_default_dtype(torch.float64)"), "");
  EXPECT_EQ(sideEffectsOf("torch.kept = library = torch.library.Library('apart', 'DEF')\n"
                          "library.define('twice(Tensor x) -> Tensor')\nraise ValueError"),
            "defines the operator apart::twice, and ValueError");
  EXPECT_EQ(
      sideEffectsOf("torch.nn.functional.celu, torch.saved = torch.relu, torch.nn.functional.celu",
                    "torch.nn.functional.celu = torch.saved"),
      "replaces torch.nn.functional.celu");
  EXPECT_EQ(
      sideEffectsOf("import colorsys; colorsys.rgb_to_yiq = lambda: 0", "del colorsys.rgb_to_yiq"),
      "replaces colorsys.rgb_to_yiq");
  EXPECT_EQ(
      sideEffectsOf("torch.hook = torch.nn.modules.module.register_module_forward_hook(print)",
                    "torch.hook.remove()"),
      "changes the hooks of every module");
  EXPECT_EQ(sideEffectsOf("os.environ['APART'] = '1'"), "sets the variable APART");
  EXPECT_EQ(sideEffectsOf("sys.path.append('/')", "sys.path.pop()"), "changes sys.path");
  EXPECT_EQ(sideEffectsOf("torch.set_default_device('meta')", "torch.set_default_device(None)"),
            "changes torch's modes");
  EXPECT_EQ(sideEffectsOf("torch.set_flush_denormal(True)", "torch.set_flush_denormal(False)"),
            "changes the handling of denormal numbers");
  EXPECT_EQ(sideEffectsOf("torch.stop = threading.Event()\n"
                          "threading.Thread(target=lambda: torch.stop.wait(), name='own').start()",
                          "torch.stop.set()"),
            "starts the thread own");
}

}  // namespace
}  // namespace pyplex::testing
