// Placement takes one path for every device, so its tests run on the CPU as well as on a GPU.
#include <mutex>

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

TEST_P(Placed, ConvertsTheTensorsInsideSubclassesAndSparseTensors) {
  const ReplicatedObj model =
      package().withPlacement({GetParam(), DType::Float64}).loadPickle("model", "irregular.pkl");
  for (const std::string inner :
       {"m.wrapped.inner", "m.csr.values()", "m.coo.coalesce().values()"}) {
    EXPECT_EQ(ask(1, model, "f'{" + inner + ".device.type} {" + inner + ".dtype}'"),
              GetParam() + " torch.float64");
  }
  EXPECT_EQ(ask(1, model, "m.tied is m.wrapped and len(list(m.parameters())) == 2"), true);
}

Tensor ones() { return Tensor::fromVector(std::vector<float>{1, 1}, {1, 2}); }

TEST_P(Placed, AnExportFollowsInItsGraphToo) {
  static const std::string bytes = call(0, "exported").toBytes();
  const Package file = manager().loadPackageFromBytes(bytes);
  for (const std::optional<DType> dtype :
       {std::optional<DType>(), {DType::Float16}, {DType::Float64}}) {
    const ReplicatedObj model = file.withPlacement({GetParam(), dtype, false, true}).loadModel();
    EXPECT_EQ(call(0, "is_typed_result", {model({ones()})}), true);
    EXPECT_TRUE(isOneTensor(model, "m.__wrapped__.linear.weight"));
  }
  EXPECT_EQ(ask(0, file.loadModel(), "__import__('gpu_models').runs_on_meta(m)"), true);
}

TEST_P(Placed, InputsGoToTheDeviceAndOutputsComeBack) {
  const ReplicatedObj model = package()
                                  .withPlacement({GetParam(), DType::BFloat16, false, true})
                                  .loadPickle("model", "typed.pkl");
  const Tensor indices = Tensor::zeros({2}, DType::Int64);
  const Value result = model.method("describe")(
      {ones()}, {{"more", Value::dict({{"items", Value::list({ones(), indices})}})}});
  const std::string half = GetParam() + " torch.bfloat16";
  EXPECT_EQ(result["seen"], Value::list({half, half, GetParam() + " torch.int64"}));
  EXPECT_EQ(result["pair"]["second"], Value(indices));
  const Value first = result["pair"]["first"];
  EXPECT_EQ(first.toTensor().dtype(), DType::Float32);
  EXPECT_EQ(first.toTensor().device(), Device{});

  ResultStream steps = model.method("steps").stream({ones()});
  for (int i = 0; i < 2; ++i) EXPECT_EQ(steps.next(), first);
  EXPECT_FALSE(steps.next());
  EXPECT_EQ(model.signature().parameters.at(0).name, "x");
  EXPECT_EQ(model.method("describe").signature().parameters.at(1).name, "more");
  EXPECT_FALSE(model.hasattr("missing"));
}

TEST(Placement, AMovableOfTorchScriptReturnsToItsDevice) {
  EXPECT_EQ(call(0, "script_movable_on_meta"), "meta");
}

TEST(PinnedMemory, EntersPythonAsTheCpusWithoutACopy) {
  const Tensor memory = ones();
  const Tensor pinned =
      Tensor::wrap(memory.data(), {1, 2}, DType::Float32, nullptr, {}, {DeviceType::CUDAHost, 0});
  const ReplicatedObj read = define(manager(), "def f(x): return x.data_ptr(), str(x.device)");
  EXPECT_EQ(read({pinned}), Value::tuple({reinterpret_cast<std::intptr_t>(memory.data()), "cpu"}));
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

TEST(Captures, AreGuardedInABuildOfTorchForGpus) {
  if (sessionOn(0).eval("__import__('torch').version.cuda").toValue().isNone()) {
    GTEST_SKIP() << "torch is built without CUDA";
  }
  EXPECT_EQ(call(0, "unguarded_functions"), Value::list({}));
}

/// With capture_stand_ins.py in place of CUDA.
class Capture : public ::testing::Test {
 protected:
  Capture() {
    for (const std::size_t index : {0, 1}) {
      const InterpreterSession session = sessionOn(index);
      const auto note = [this, index](const Args& args, const Kwargs&) {
        const std::lock_guard lock(mutex_);
        events_ += std::to_string(index) + " " + args[0].toString() + ", ";
        return Value();
      };
      session.global("capture_stand_ins",
                     "install")({PYPLEX_FAKE_RUNTIME, session.fromFunction(note)});
    }
  }

  static void run(std::size_t index, const char* name,
                  const std::function<void()>& meanwhile = {}) {
    const InterpreterSession session = sessionOn(index);
    const auto callback = [&](const Args&, const Kwargs&) { return meanwhile(), Value(); };
    session.global("capture_stand_ins",
                   name)(meanwhile ? Args{session.fromFunction(callback)} : Args{});
  }

  std::mutex mutex_;
  std::string events_;
};

TEST_F(Capture, HoldsUpAnotherInterpretersWaitOrCaptureAndNothingElse) {
  for (const std::string other : {"wait", "capture"}) {
    std::future<void> heldUp;
    run(0, "capture", [&] {
      onThreads(1, [](int) { sessionOn(1).exec("__import__('torch').ones(2).sum()"); });
      heldUp = std::async(std::launch::async, [&] { run(1, other.c_str()); });
      heldUp.wait_for(200ms);
    });
    heldUp.get();
    EXPECT_EQ(std::exchange(events_, ""),
              "0 begin thread_local, 0 wait, 0 end, " +
                  std::string(other == "wait" ? "1 wait, " : "1 begin thread_local, 1 end, "));
  }
}

TEST_F(Capture, ThatFailsOrIsNeverEndedHoldsUpNothing) {
  const auto waitElsewhere = [] { onThreads(1, [](int) { run(1, "wait"); }); };
  run(0, "fail_to_begin", waitElsewhere);
  run(0, "never_end");
  waitElsewhere();
  run(0, "never_end_on_a_thread");
  waitElsewhere();
  EXPECT_EQ(events_, "1 wait, 0 begin relaxed, 1 wait, 0 begin relaxed, 1 wait, ");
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

TEST_F(Cuda, AMovableOfTorchScriptIsOnTheGpuEverywhere) {
  const InterpreterSession session = sessionOn(0);
  const ReplicatedObj model =
      manager().createMovable(session.global("gpu_models", "script_on_gpu")());
  EXPECT_EQ(ask(1, model, "m.rows.is_cuda"), true);
  EXPECT_TRUE(answersRightly(model));
}

TEST_F(Cuda, TheCurrentDeviceBelongsToTheInterpreter) {
  const auto run = [](std::size_t index, const std::string& code) {
    return sessionOn(index).eval("__import__('torch').cuda." + code).toValue();
  };
  if (run(0, "device_count()").toInt() < 2) GTEST_SKIP() << "it needs a second GPU";
  run(0, "set_device(1)");
  EXPECT_EQ(run(1, "current_device()"), 0);
  onThreads(1, [&](int) { EXPECT_EQ(run(0, "current_device()"), 1); });
  run(0, "set_device(0)");
}

TEST_F(Cuda, InterpretersCaptureGraphsAtOnce) {
  onThreads(2, [](int index) { EXPECT_EQ(call(index, "capture_while_others_do", {50}), 5001.0); });
}

TEST_F(Cuda, ABadIndexIsAStickyError) {
  // In a new process, since it ends the GPU's use.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fail = [] {
    EXPECT_ERROR(PythonError, "assert", call(0, "use_a_bad_index"));
    _exit(gpuFailure().empty() ? 1 : 0);
  };
  EXPECT_EXIT(fail(), ::testing::ExitedWithCode(0), "CUDA_ERROR_ASSERT");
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
