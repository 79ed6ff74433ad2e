// A model.py: its modules stay its own, and a load sees the files as they then are.
#include <pyplex/diagnostics.h>

#include <filesystem>
#include <map>

#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

namespace fs = std::filesystem;

class Script : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(top_); }

  std::string write(const std::string& folder, const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      fs::create_directories((top_ / folder / name).parent_path());
      writeFile(top_ / folder / name, text);
    }
    return top_ / folder;
  }

  static ReplicatedObj load(const std::string& path, const LoadOptions& options = {}) {
    return torchManager().loadPackage(path).load(options);
  }

  static Value callIn(std::size_t interpreter, const ReplicatedObj& model) {
    const auto session = torchManager().allInstances()[interpreter].acquireSession();
    return model();
  }

  const fs::path top_ = fs::path(::testing::TempDir()) / ("script" + std::to_string(::getpid()));
};

constexpr const char* kImportsEveryWay = R"(
import importlib, os, pickle, sys
import helpers, parts.inner
from parts import inner
from . import helpers as relative
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "src"))
import nested

def load():
    assert helpers is relative is importlib.import_module("helpers") and inner is parts.inner
    unpickled = pickle.loads(b"cparts.inner\nName\n.")
    def model():
        import late
        return "".join([helpers.NAME, unpickled.text, nested.NAME, late.NAME])
    return model
)";

std::map<std::string, std::string> filesNamed(const std::string& name) {
  const std::string text = "NAME = '" + name + "'";
  return {{"model.py", kImportsEveryWay},
          {"helpers.py", text},
          {"late.py", text},
          {"src/nested.py", text},
          {"parts/inner.py", "import helpers\nclass Name:\n    text = helpers.NAME"}};
}

TEST_F(Script, TwoModelsMayUseTheSameModuleNames) {
  const ReplicatedObj a = load(write("a", filesNamed("a")));
  const ReplicatedObj b = load(write("b", filesNamed("b")) + "/model.py");
  for (const std::size_t interpreter : {0, 1}) {
    EXPECT_EQ(callIn(interpreter, b), "bbbb");
    EXPECT_EQ(callIn(interpreter, a), "aaaa");
    const auto session = torchManager().allInstances()[interpreter].acquireSession();
    EXPECT_ERROR(PythonError, "No module named 'helpers'", session.import("helpers"));
    EXPECT_ERROR(PythonError, "No module named 'nested'", session.import("nested"));
  }
}

TEST_F(Script, OnlyANewLoadSeesAnEdit) {
  const ReplicatedObj before = load(write("m", filesNamed("1")));
  const ReplicatedObj after = load(write("m", filesNamed("2")));
  for (const std::size_t interpreter : {0, 1}) {
    EXPECT_EQ(callIn(interpreter, before), "1111");
    EXPECT_EQ(callIn(interpreter, after), "2222");
  }
  EXPECT_FALSE(fs::exists(top_ / "m/__pycache__"));
}

TEST_F(Script, AFolderOfDataHidesNoInstalledModule) {
  const std::string script = "import wave\ndef load(): return lambda: hasattr(wave, 'open')";
  EXPECT_EQ(load(write("m", {{"model.py", script}, {"wave/notes.txt", ""}}))(), true);
}

constexpr const char* kReadsWeights = R"(
import pathlib, torch
state = torch.load(pathlib.Path(__file__).with_name("weights.pt"))
net = torch.nn.Linear(4096, 4096, bias=False)
net.load_state_dict(state)
del state
tied = net.weight.detach()[1]

def load():
    scratch = torch.rand(8)
    def model():
        net.weight[1, 0] += 1
        return tied[0].item() + 0 * scratch[0].item()
    return model
)";

void saveWeights(const std::string& folder, int value) {
  const auto session = torchManager().acquire();
  session.eval("lambda t, path, x: t.save({'weight': t.full((4096, 4096), float(x))}, path)")(
      {session.import("torch"), folder + "/weights.pt", value});
}

TEST_F(Script, ItsWeightsExistOnceUnderTwoNamesAndAreFreed) {
  const std::string folder = write("heavy_script", {{"model.py", kReadsWeights}});
  saveWeights(folder, 5);
  {
    const std::int64_t before = pss();
    const ReplicatedObj first = load(folder);
    const ReplicatedObj second = load(folder);
    EXPECT_EQ(callIn(0, first), 6.0);
    EXPECT_EQ(callIn(0, first), 7.0);
    EXPECT_EQ(callIn(1, first), 6.0);
    EXPECT_EQ(callIn(0, second), 6.0);
    EXPECT_EQ(callIn(1, second), 6.0);
    EXPECT_EQ(bytesInMemoryFiles("heavy_script") / kMiB, kHeavyBytes / kMiB);
    // An interpreter's heap may keep some of what it has freed.
    if (!PYPLEX_IS_SANITIZED) {
      EXPECT_LT(pss() - before, 1.5 * kHeavyBytes);
    }
  }
  EXPECT_TRUE(isFreedSoon("heavy_script"));
}

TEST_F(Script, AReplicaNeverLoadsWeightsThatHaveChanged) {
  const std::string folder = write("m", {{"model.py", kReadsWeights}});
  saveWeights(folder, 5);
  const ReplicatedObj model = load(folder);
  saveWeights(folder, 9);
  EXPECT_ERROR(PackageError, "'weights.pt' has changed", model.preload());
}

TEST_F(Script, ItsSignatureComesFromItsAnnotations) {
  const Signature signature = load(write("m", {{"model.py", R"(
from typing import TypedDict
class Row(TypedDict):
    label: str
    scores: list[float]
def load():
    def model(text: list[str], image: bytes, limit: int = 3) -> list[Row]: ...
    return model
)"}})).signature();
  ASSERT_EQ(signature.outputs.size(), 2U);
  EXPECT_EQ(signature.outputs[0].name, "label");
  EXPECT_EQ(signature.outputs[0].dtype, std::nullopt);
  EXPECT_EQ(signature.outputs[1].dtype, DType::Float64);
  EXPECT_EQ(signature.outputs[1].shape, Shape({-1, -1}));
  ASSERT_EQ(signature.example.size(), 2U);
  EXPECT_NE(signature.example[0].second[0], "");
  EXPECT_TRUE(signature.example[1].second.toBytes().starts_with("\x89PNG"));
}

TEST_F(Script, EvalReachesTheModulesThatAFunctionUses) {
  const std::string folder = write("m", {{"model.py", R"(
import torch
def load():
    net = torch.nn.Dropout()
    return lambda: net.training
)"}});
  EXPECT_TRUE(load(folder).signature().training);
  EXPECT_EQ(load(folder, {.eval = true})(), false);
}

TEST_F(Script, InspectingListsItsFilesAndRunsNone) {
  const PackageContents contents = inspectPackage(write(
      "m", {{"model.py", "def load(): 1 / 0"}, {"w.safetensors", "123"}, {".git/HEAD", "x"}}));
  EXPECT_EQ(contents.kind, PackageKind::Script);
  ASSERT_EQ(contents.weights.size(), 1U);
  EXPECT_EQ(contents.weights[0].size, 3U);
  for (const auto& file : contents.otherFiles) EXPECT_NE(file.name, ".git/HEAD");
}

TEST_F(Script, ErrorsNameTheirCause) {
  const auto loadText = [&](const std::string& text) {
    load(write("m", {{"net.py", text}}) + "/net.py");
  };
  EXPECT_ERROR(PackageError, "has no function load()", loadText("x = 1"));
  EXPECT_ERROR(PackageError, "returned None", loadText("def load(): pass"));
  EXPECT_ERROR(PackageError, "needs the module 'absent_one'", loadText("import absent_one"));
  EXPECT_ERROR(PythonError, "net.py\", line 2", loadText("def load():\n    1 / 0"));
  EXPECT_ERROR(PackageError, "no line that starts", load(write("n", {{"model.py", "x = 1"}})));
  EXPECT_ERROR(PackageError, "is not hf:NAME", load("hf:name@"));
  EXPECT_ERROR(PackageError, "pip install huggingface-hub", load("hf:some/name"));
}

}  // namespace
}  // namespace pyplex::testing
