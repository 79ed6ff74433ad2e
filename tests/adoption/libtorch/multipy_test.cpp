// multipy's interface, used in the forms that its programs use.
#include <multipy/runtime/deploy.h>
#include <multipy/runtime/path_environment.h>

#include <cstdlib>
#include <future>
#include <iterator>

#include "support.h"

namespace multipy_test {

using multipy::runtime::InterpreterSession;
using multipy::runtime::Obj;
using multipy::runtime::Package;
using multipy::runtime::ReplicatedObj;

const char* packagePath() { return std::getenv("PACKAGE"); }
Package scalerPackage() { return shared().loadPackage(packagePath()); }
ReplicatedObj scaler() { return scalerPackage().loadPickle("model", "model.pkl"); }
at::Tensor weight() { return at::arange(1, 5, at::kFloat); }

std::int64_t numberOf(const InterpreterSession& session) {
  return session.global("torch", "version").attr("interp").toIValue().toInt();
}

TEST(Multipy, ServesAPackageFromSeveralThreads) {
  Package package = scalerPackage();
  const ReplicatedObj model = package.loadPickle("model", "model.pkl");
  const at::IValue example =
      package.acquireSession().self.attr("load_pickle")({"model", "example.pkl"}).toIValue();
  const at::Tensor expected = at::arange(8, at::kFloat).view({2, 4}) * weight();

  std::vector<std::future<at::Tensor>> results;
  for ([[maybe_unused]] const auto thread : c10::irange(6)) {
    results.push_back(std::async(
        std::launch::async, [&] { return model(example.toTupleRef().elements()).toTensor(); }));
  }
  for (auto& result : results) EXPECT_TRUE(result.get().equal(expected));
}

TEST(Multipy, CallsWithEachFormOfArguments) {
  const ReplicatedObj model = scaler();
  const at::Tensor ones = at::ones({4});
  EXPECT_TRUE(model({ones, 1}).toTensor().equal(weight() + 1));
  EXPECT_TRUE(model.callKwargs({ones}, {{"offset", 2.0}}).toTensor().equal(weight() + 2));
  EXPECT_TRUE(model.callKwargs({{"rows", ones}}).toTensor().equal(weight()));
  EXPECT_TRUE(model.hasattr("describe"));
  EXPECT_FALSE(model.hasattr("absent"));

  auto session = model.acquireSession();
  Obj rows = session.fromIValue(ones);
  EXPECT_TRUE(session.self({rows}).toIValue().toTensor().equal(weight()));
  EXPECT_EQ(session.global("builtins", "len")(rows).toIValue().toInt(), 4);
  EXPECT_EQ(session.global("builtins", "max")({3, 9}).toIValue().toInt(), 9);
  EXPECT_EQ(session.global("builtins", "str")({0}).toIValue().toStringRef(), "0");
  Obj describe = session.self.attr("describe");
  EXPECT_EQ(describe(std::vector<Obj>()).toIValue().toStringRef(), "a scaler");
  EXPECT_EQ(describe(at::ArrayRef<at::IValue>()).toIValue().toStringRef(), "a scaler");
  EXPECT_EQ(session.global("builtins", "int").callKwargs({"ff"}, {{"base", 16}}).toIValue(), 255);
  EXPECT_TRUE(rows.hasattr("shape"));
}

TEST(Multipy, ReadsResourcesAndReaders) {
  /// Gives at most `step` bytes a time.
  struct Reader : caffe2::serialize::ReadAdapterInterface {
    std::size_t size() const override { return bytes.size(); }
    std::size_t read(std::uint64_t start, void* out, std::size_t count,
                     const char*) const override {
      return bytes.copy(static_cast<char*>(out), std::min(count, step), start);
    }
    std::string bytes;
    std::size_t step = 100;
  };
  const auto reader = std::make_shared<Reader>();
  std::ifstream file(packagePath(), std::ios::binary);
  reader->bytes.assign(std::istreambuf_iterator<char>(file), {});

  Package package = shared().loadPackage(reader);
  EXPECT_EQ(package.loadText("notes", "greeting"), "grüß dich");
  EXPECT_EQ(package.loadBinary("notes", "raw"), std::string("\0\xff\1", 3));
  reader->step = 0;
  EXPECT_ERROR("ended after 0", shared().loadPackage(reader));
}

TEST(Multipy, NumbersAndConfiguresEachInterpreter) {
  ASSERT_EQ(shared().allInstances().size(), 2U);
  std::int64_t number = 0;
  for (const auto& interpreter : shared().allInstances()) {
    auto session = interpreter.acquireSession();
    EXPECT_EQ(session.global("torch.version", "mark").toIValue().toInt(), 10 + number);
    EXPECT_EQ(session.global("sys", "path").toIValue().toListRef()[0], "/extra/folder");
    EXPECT_EQ(numberOf(session), number++);
  }
}

TEST(Multipy, RegistersModules) {
  EXPECT_EQ(shared().countRegisteredModuleSources(), 1U);
  shared().registerModuleSource("greeter", "word = 'old'");
  shared().registerModuleSource("greeter", "word = 'new'");
  EXPECT_EQ(shared().countRegisteredModuleSources(), 2U);
  EXPECT_EQ(shared().acquireOne().global("greeter", "word").toIValue(), "new");
}

TEST(Multipy, MovesObjectsBetweenInterpreters) {
  Package package = scalerPackage();
  auto first = package.acquireSession();
  auto second = package.acquireSession();
  ASSERT_NE(numberOf(first), numberOf(second));
  Obj model = first.self.attr("load_pickle")({"model", "model.pkl"});
  model.attr("weight").attr("data").attr("neg_").callKwargs({});
  EXPECT_TRUE(first.isOwner(model));
  EXPECT_FALSE(second.isOwner(model));
  EXPECT_ERROR("does not live in", package.createMovable(model, &second));

  for (ReplicatedObj movable : {shared().createMovable(model, &first),
                                package.createMovable(model, &first), first.createMovable(model)}) {
    Obj replica = second.fromMovable(movable);
    EXPECT_TRUE(second.isOwner(movable.toObj(&second)));
    movable.unload();
    EXPECT_TRUE(replica({at::ones({4})}).toIValue().toTensor().equal(-weight()));
  }
}

TEST(Multipy, UnloadsFromOneInterpreterOrAll) {
  ReplicatedObj model = scaler();
  const auto* interpreters = shared().allInstances().data();
  const auto marked = [&](int i) {
    return model.acquireSession(&interpreters[i]).self.hasattr("x");
  };
  for (int i : {0, 1}) model.acquireSession(&interpreters[i]).self.attr("__setattr__")({"x", 1});
  model.unload(&interpreters[0]);
  EXPECT_FALSE(marked(0));
  EXPECT_TRUE(marked(1));
  model.unload();
  EXPECT_FALSE(marked(1));
}

TEST(Multipy, LimitsTheInterpretersInUse) {
  shared().debugLimitInterpreters(1);
  auto first = shared().acquireOne();
  EXPECT_EQ(numberOf(first), 0);
  EXPECT_EQ(numberOf(shared().acquireOne()), 0);
  shared().debugLimitInterpreters(2);
  EXPECT_EQ(numberOf(shared().acquireOne()), 1);
  EXPECT_ERROR("is 3", shared().debugLimitInterpreters(3));
  EXPECT_ERROR("is 0", shared().debugLimitInterpreters(0));
}

TEST(Multipy, WrapsAMethod) {
  const torch::deploy::PythonMethodWrapper wrapper(scaler(), "forward");
  const torch::IMethod& method = wrapper;
  EXPECT_EQ(method.name(), "forward");
  EXPECT_EQ(method.getArgumentNames(), (std::vector<std::string>{"rows", "offset"}));
  EXPECT_TRUE(method({at::ones({4})}, {{"offset", 1}}).toTensor().equal(weight() + 1));
  EXPECT_TRUE(torch::deploy::PythonMethodWrapper(scaler(), "describe").getArgumentNames().empty());
}

TEST(Multipy, RecordsGradientsOnlyInSessions) {
  ReplicatedObj enabled;
  {
    auto session = shared().acquireOne();
    enabled = session.createMovable(session.global("torch", "is_grad_enabled"));
  }
  EXPECT_FALSE(enabled({}).toBool());
  const at::NoGradGuard guard;
  EXPECT_TRUE(enabled.acquireSession().self.callKwargs({}).toIValue().toBool());
}

TEST(Multipy, ThrowsRuntimeErrors) {
  EXPECT_ERROR("/no/such.pt", shared().loadPackage("/no/such.pt"));
  EXPECT_ERROR("model/example.pkl", scalerPackage().loadPickle("model", "absent.pkl"));
  EXPECT_ERROR("TypeError", scaler()(at::IValue("text")));
  EXPECT_ERROR("SystemExit", shared().acquireOne().global("sys", "exit")({3}));
  EXPECT_ERROR("refers to nothing", ReplicatedObj().acquireSession());
  EXPECT_ERROR("refers to nothing", shared().acquireOne().self.toIValue());
  EXPECT_ERROR("is null", scaler().toObj(nullptr));
  EXPECT_ERROR("1 > 2 is false: why", MULTIPY_CHECK(1 > 2, "why"));
  EXPECT_ERROR("1 > 2 is false", MULTIPY_INTERNAL_ASSERT(1 > 2));
}

TEST(Multipy, RunsAnInterpreterWithoutAManagerAndOutlivesIt) {
  ReplicatedObj movable;
  at::Tensor result;
  {
    torch::deploy::Interpreter alone(std::make_shared<torch::deploy::PathEnvironment>("/last"));
    auto session = alone.acquireSession();
    EXPECT_EQ(session.global("sys", "path").toIValue().toListRef().back(), "/last");
    movable = session.createMovable(session.global("torch", "ones"));
    result = movable({3}).toTensor();
    EXPECT_ERROR("different managers", session.fromMovable(scaler()));
  }
  EXPECT_TRUE(result.equal(at::ones({3})));
  EXPECT_THROW(movable({3}), pyplex::ShutdownError);
  EXPECT_THROW(movable.acquireSession(), pyplex::ShutdownError);
}

}  // namespace multipy_test
