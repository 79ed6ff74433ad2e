// What one model's code sets, and whether another model sees it.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// A torch.package whose module runs `code`, and whose model returns `result`.
Package packageThatRuns(const std::string& code, const std::string& result = "None",
                        const InterpreterManager& manager = torchManager()) {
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
  return manager.loadPackageFromBytes(session.eval("package")({source}).toValue().toBytes());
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

const InterpreterManager& threeSessions() {
  static const InterpreterManager manager([] {
    InterpreterOptions options = optionsFor(1);
    options.sessionsPerInterpreter = 3;
    return options;
  }());
  return manager;
}

/// Its model gives the default dtype before and after `meanwhile`.
ReplicatedObj inThreeSessions(const std::string& code, const std::string& meanwhile = "0") {
  const std::string dtype = "str(torch.get_default_dtype())";
  return packageThatRuns(code, "[" + dtype + ", " + meanwhile + ", " + dtype + "][::2]",
                         threeSessions())
      .load();
}

Value twice(const char* dtype) { return Value::list({dtype, dtype}); }

TEST(ModelsApart, EachHasItsOwnSettingsAmongSessionsAndWhileOthersLoad) {
  const std::string nap = "time.sleep(0.001)";
  const std::array models{inThreeSessions("", nap), inThreeSessions("", nap),
                          inThreeSessions("torch.set_default_dtype(torch.float64)", nap)};
  onThreads(7, [&](int thread) {
    for (int call = 0; call < (thread < 6 ? 100 : 0); ++call) {
      EXPECT_EQ(models[thread % 3](), twice(thread % 3 == 2 ? "torch.float64" : "torch.float32"));
    }
    if (thread < 6) return;
    inThreeSessions(
        "torch.set_default_dtype(torch.half); time.sleep(0.1); "
        "torch.set_default_dtype(torch.float)")
        .preload();
  });
}

TEST(ModelsApart, ThoseThatSetNothingRunSideBySide) {
  threeSessions().acquire().exec("import sys, threading; sys.meeting = threading.Barrier(2)");
  const std::array models{inThreeSessions("", "sys.meeting.wait(60)"),
                          inThreeSessions("", "sys.meeting.wait(60)")};
  onThreads(2, [&](int thread) { EXPECT_EQ(models[thread](), twice("torch.float32")); });
}

TEST(ModelsApart, AModelMayCallAnotherThroughTheHostInEverySession) {
  const ReplicatedObj inner = inThreeSessions("torch.set_default_dtype(torch.float64)");
  threeSessions().registerFunction("host", "inner", [&](const Args&, const Kwargs&) {
    EXPECT_EQ(inner(), twice("torch.float64"));
    return Value();
  });
  threeSessions().acquire().exec("import host, sys; sys.inner = host.inner");
  const ReplicatedObj outer = inThreeSessions("", "sys.inner()");
  onThreads(3, [&](int) {
    for (int call = 0; call < 50; ++call) EXPECT_EQ(outer(), twice("torch.float32"));
  });
}

TEST(ModelsApart, AModelMayWarmAnotherInTheOtherSessions) {
  const ReplicatedObj inner = inThreeSessions("torch.set_default_dtype(torch.float64)");
  threeSessions().registerFunction("host", "warm", [&](const Args&, const Kwargs&) {
    inner.unload();
    return inner.warmUpWith({{}}).at(0);
  });
  threeSessions().acquire().exec("import host, sys; sys.warm = host.warm");
  EXPECT_EQ(inThreeSessions("", "sys.warm()")(), twice("torch.float32"));
}

TEST(ModelsApart, ACallThatWaitsForAnotherModelsKeepsItsDeadline) {
  threeSessions().acquire().exec("import sys, threading; sys.meeting = threading.Barrier(2)");
  const ReplicatedObj slow = inThreeSessions("", "[sys.meeting.wait(60) for _ in 'in'].clear()");
  const ReplicatedObj odd = inThreeSessions("torch.set_default_dtype(torch.float64)");
  odd.preload();
  std::future<Value> running = slow.callAsync({});
  threeSessions().acquire().exec("sys.meeting.wait(60)");
  EXPECT_THROW(odd({}, {}, CallOptions::withTimeout(50ms)), DeadlineExceeded);
  threeSessions().acquire().exec("sys.meeting.wait(60)");
  EXPECT_EQ(running.get(), twice("torch.float32"));
  EXPECT_EQ(odd(), twice("torch.float64"));
}

TEST(ModelsApart, WhatTheHostSetsHoldsForEverySessionsModel) {
  const std::array models{inThreeSessions(""), inThreeSessions("")};
  for (const std::string dtype : {"torch.float64", "torch.float32"}) {
    threeSessions().acquire().exec("import torch; torch.set_default_dtype(" + dtype + ")");
    for (const ReplicatedObj& model : models) EXPECT_EQ(model(), twice(dtype.c_str()));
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
