// Placement takes one path for every device, so its tests run on the CPU as well as on a GPU.
#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// It is not torchManager(), because an interpreter gets replaced.
const InterpreterManager& manager() {
  static const InterpreterManager shared([] {
    InterpreterOptions options = optionsFor(2);
    options.pythonPath = {PYPLEX_TEST_FOLDER};
    options.imports = {"gpu_models"};
    options.environment = {{"PYTHONDONTWRITEBYTECODE", "1"}, {"PYTHONWARNINGS", "ignore"}};
    return options;
  }());
  return shared;
}

InterpreterSession sessionOn(std::size_t index) {
  return manager().allInstances()[index].acquireSession();
}

/// Calls a function of gpu_models.py.
Value call(std::size_t index, const char* function, const Args& args = {}) {
  return sessionOn(index).global("gpu_models", function)(args).toValue();
}

/// Evaluates an expression in which `m` is that interpreter's replica.
Value ask(std::size_t index, const ReplicatedObj& model, const std::string& expression) {
  const InterpreterSession session = sessionOn(index);
  return session.eval("lambda m: " + expression)({session.fromMovable(model)}).toValue();
}

bool isOneTensor(const ReplicatedObj& model, const std::string& tensor) {
  return ask(0, model, tensor + ".data_ptr()") == ask(1, model, tensor + ".data_ptr()");
}

bool answersRightly(const ReplicatedObj& model, int seed = 0, double tolerance = 1e-3) {
  return call(0, "is_right", {ask(0, model, "m()"), seed, tolerance}).toBool() &&
         call(0, "is_right", {ask(1, model, "m()"), seed, tolerance}).toBool();
}

Package package() {
  static const std::string bytes = call(0, "package").toBytes();
  return manager().loadPackageFromBytes(bytes);
}

void skipWithoutGpu() {
  if (sessionOn(0).eval("__import__('torch').cuda.is_available()").toValue().toBool()) return;
  GTEST_SKIP() << "torch finds no CUDA GPU";
}

class Placed : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "cpu") skipWithoutGpu();
  }
  static Package placed() { return package().withPlacement({GetParam()}); }
};

INSTANTIATE_TEST_SUITE_P(On, Placed, ::testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

TEST_P(Placed, ReplicasUseOneCopyOfTheParameters) {
  const ReplicatedObj model = placed().loadModel();
  EXPECT_TRUE(answersRightly(model));
  for (const char* name : {"m.first.weight", "m.second.bias", "m.rows"}) {
    EXPECT_TRUE(isOneTensor(model, name)) << name;
  }
  EXPECT_EQ(ask(1, model, "{t.device.type for t in m.state_dict().values()}.pop()"), GetParam());
  EXPECT_EQ(ask(1, model, "m.first.weight is m.second.weight and m.rows.requires_grad"), true);
  EXPECT_EQ(ask(1, model, "m.last_row.data_ptr() - m.rows.data_ptr()"), 16 * sizeof(float));
  EXPECT_FALSE(isOneTensor(package().loadModel(), "m.rows"));
}

TEST_P(Placed, EachReplicaWritesToBuffersOfItsOwn) {
  const ReplicatedObj model = placed().loadModel();
  ask(0, model, "(m(), m())");
  EXPECT_EQ(ask(0, model, "int(m.calls)"), 2);
  EXPECT_EQ(ask(1, model, "int(m.calls)"), 0);
}

TEST_P(Placed, AWriteToWhatIsSharedReachesEveryReplicaUntilAllAreUnloaded) {
  const ReplicatedObj model = package().withPlacement({GetParam(), {}, true}).loadModel();
  ask(0, model, "(m(), m.rows.data.zero_())");
  EXPECT_EQ(ask(1, model, "int(m.calls)"), 1);
  EXPECT_EQ(ask(1, model, "bool(m.rows.any())"), false);
  model.unload();
  // An operation frees what the interpreter has been told to drop.
  for (const std::size_t index : {0, 1}) sessionOn(index).exec("pass");
  EXPECT_TRUE(answersRightly(model));
}

TEST_P(Placed, ConvertsOnceAndBeforeTheSetUp) {
  const ReplicatedObj model =
      package()
          .withPlacement({GetParam(), DType::Float64})
          .loadModel([](InterpreterSession&, Obj& replica) {
            EXPECT_EQ(replica.attr("rows").attr("dtype").repr(), "torch.float64");
          });
  EXPECT_TRUE(answersRightly(model));
  EXPECT_TRUE(isOneTensor(model, "m.rows"));
  EXPECT_EQ(ask(1, model, "f'{m.nothing.dtype} {m.calls.dtype}'"), "torch.float64 torch.int64");
  const ReplicatedObj small = package().withPlacement({GetParam(), DType::BFloat16}).loadModel();
  EXPECT_TRUE(answersRightly(small, 0, 0.1));
}

TEST_P(Placed, ModelsOfOneShapeKeepTheirOwnWeights) {
  const Package file = placed();
  const ReplicatedObj model = file.loadModel();
  EXPECT_TRUE(answersRightly(file.loadPickle("model", "other.pkl"), 1));
  EXPECT_TRUE(answersRightly(model));
}

TEST_P(Placed, FindsModulesInTorchScriptAndInOtherObjects) {
  const Package file = manager().loadPackageFromBytes(call(0, "torchscript").toBytes());
  const ReplicatedObj script = file.withPlacement({GetParam()}).loadModel();
  EXPECT_TRUE(answersRightly(script));
  EXPECT_TRUE(isOneTensor(script, "m.first.weight"));
  EXPECT_TRUE(
      isOneTensor(placed().loadPickle("model", "wrapped.pkl"), "m.parts['models'][0].rows"));
}

TEST_P(Placed, TheWeightsOutliveTheInterpreterThatUploadedThem) {
  ReplicatedObj model;
  {
    const InterpreterSession uploader = sessionOn(0);
    model = placed().loadModel();
  }
  const Value address = ask(1, model, "m.rows.data_ptr()");
  const Interpreter old = manager().allInstances()[0];
  manager().replace(0);
  EXPECT_ERROR(ShutdownError, "", old.acquireSession().exec("pass"));
  EXPECT_TRUE(answersRightly(model));
  EXPECT_EQ(ask(0, model, "m.rows.data_ptr()"), address);
}

TEST(Placement, RefusesWhatCannotBePlaced) {
  EXPECT_ERROR(InvalidArgument, "needs a device", package().withPlacement({}));
  EXPECT_ERROR(InvalidArgument, "not int8", package().withPlacement({"cpu", DType::Int8}));
  for (const std::string device : {"cuda:99", "toaster", "meta"}) {
    EXPECT_ERROR(PackageError, "on '" + device, package().withPlacement({device}).loadModel());
  }
  const Package file = package().withPlacement({"cpu"});
  EXPECT_ERROR(PackageError, "holds no nn.Module", file.loadPickle("model", "text.pkl"));
  EXPECT_ERROR(PackageError, "cannot share", file.loadPickle("model", "fickle.pkl").preload());
}

TEST(Streams, OnlyASideStreamIsOrderedWithTheDefaultOne) {
  EXPECT_EQ(call(0, "waits_as_tensors_cross", {true}),
            "side.wait_stream(default) default.wait_stream(side) result.record_stream(default)");
  EXPECT_EQ(call(0, "waits_as_tensors_cross", {false}), "result.record_stream(default)");
}

class Cuda : public ::testing::Test {
 protected:
  void SetUp() override { skipWithoutGpu(); }
};

TEST_F(Cuda, TheDriverIsSharedAndTheRuntimeIsNot) {
  call(0, "slowly_make_ones");
  std::map<std::string, std::string> reasons;
  for (const LoadedLibrary& library : loadedLibraries(manager().allInstances()[0])) {
    const std::string name = library.path.substr(library.path.rfind('/') + 1);
    reasons[name.substr(0, name.find('.'))] = library.sharedBecause;
  }
  EXPECT_EQ(reasons.at("libcuda"), "a GPU driver");
  EXPECT_EQ(reasons.at("libc10_cuda"), "");
}

TEST_F(Cuda, TensorsCrossWithoutACopyAndInOrderFromAnyStreamToAny) {
  const ReplicatedObj read = define(manager(), "def f(x): return x.data_ptr(), x.sum().item()");
  for (const char* producer : {"use_side_stream", "use_default_stream"}) {
    for (const char* consumer : {"use_side_stream", "use_default_stream"}) {
      call(0, producer);
      call(1, consumer);
      const Tensor ones = call(0, "slowly_make_ones").toTensor();
      EXPECT_EQ(ones.device(), (Device{DeviceType::CUDA, 0}));
      const InterpreterSession session = sessionOn(1);
      EXPECT_EQ(read({ones}), Value::tuple({reinterpret_cast<std::intptr_t>(ones.data()), 1024.0}))
          << producer << ", " << consumer;
    }
  }
}

}  // namespace
}  // namespace pyplex::testing
