// Tensors and numpy arrays on their way into and out of Python.

#include <cstring>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

Value evaluate(const std::string& expression) {
  const InterpreterSession session = torchManager().acquire();
  session.exec("import numpy, torch, warnings; warnings.simplefilter('ignore')");
  return session.eval(expression).toValue();
}

ReplicatedObj function(const std::string& lambda) {
  return define(torchManager(), "import torch\nf = " + lambda);
}

TEST(Tensors, CrossBothWaysWithoutACopy) {
  const Tensor input = Tensor::fromVector(std::vector{1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {2, 3});
  const Tensor output = function("lambda x: x.add_(1).t()[1:]")({input}).toTensor();
  EXPECT_EQ(output.data<float>(), input.data<float>() + 1);
  EXPECT_EQ(output.shape(), (Shape{2, 2}));
  EXPECT_EQ(output.strides(), (Strides{1, 3}));
  EXPECT_EQ(output.toVector<float>(), (std::vector{3.F, 6.F, 4.F, 7.F}));
  EXPECT_EQ(function("lambda x: x.data_ptr()")({output}),
            Value(reinterpret_cast<std::uintptr_t>(output.data())));
}

TEST(Tensors, EveryElementTypeThatTorchHasCrosses) {
  const ReplicatedObj echo = function("lambda x: (str(x.dtype), x)");
  int crossed = 0;
  for (int i = 0; i <= static_cast<int>(DType::Float8E8M0FNU); ++i) {
    const auto dtype = static_cast<DType>(i);
    const std::string name(dtypeName(dtype));
    for (const Shape& shape : {Shape{2, 3}, Shape{}, Shape{0, 2}}) {
      const Tensor tensor = Tensor::empty(shape, dtype);
      std::memset(tensor.data(), 1, tensor.nbytes());
      if (!evaluate("hasattr(torch, '" + name + "')").toBool()) {
        EXPECT_ERROR(ConversionError, "no element type " + name, echo({tensor}));
        continue;
      }
      const Value result = echo({tensor});
      EXPECT_EQ(result, Value::tuple({"torch." + name, tensor}));
      EXPECT_TRUE(tensor.numel() == 0 || result[1].toTensor().data() == tensor.data()) << name;
      ++crossed;
    }
  }
  EXPECT_GE(crossed, 3 * 13);
}

TEST(Tensors, LazyViewsArriveWithTheirRealValues) {
  using Complex = std::complex<float>;
  EXPECT_EQ(evaluate("torch.tensor([1+2j]).conj()").toTensor().toVector<Complex>()[0],
            Complex(1, -2));
  EXPECT_EQ(evaluate("torch.tensor([1+2j]).conj().imag").toTensor().toVector<float>()[0], -2);
  EXPECT_EQ(evaluate("torch._efficientzerotensor(2)"), Value(Tensor::zeros({2})));
  EXPECT_EQ(evaluate("torch.nn.Parameter(torch.zeros(2))"), Value(Tensor::zeros({2})));
  EXPECT_EQ(evaluate("torch.ones(2, requires_grad=True) * 0"), Value(Tensor::zeros({2})));
}

TEST(Tensors, WhatTorchCannotViewIsCopied) {
  std::vector<std::int32_t> data{1, 2, 3, 0};
  const ReplicatedObj items = function("lambda x: x.tolist()");
  EXPECT_EQ(items({Tensor::wrap(&data[2], {3}, DType::Int32, nullptr, {-1})}),
            Value::list({3, 2, 1}));
  void* misaligned = reinterpret_cast<char*>(data.data()) + 3;
  EXPECT_EQ(items({Tensor::wrap(misaligned, {1}, DType::Int32, nullptr)}), Value::list({2 << 8}));
}

TEST(Tensors, ThoseWithNoDenseFormGetANamedError) {
  EXPECT_ERROR(ConversionError, "sparse", evaluate("torch.eye(2).to_sparse()"));
  EXPECT_ERROR(ConversionError, "quantised",
               evaluate("torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8)"));
  EXPECT_ERROR(ConversionError, "meta", evaluate("torch.ones(2, device='meta')"));
  EXPECT_ERROR(ConversionError, "nested", evaluate("torch.nested.nested_tensor([torch.ones(1)])"));
  for (const std::string name : {"uint4", "int3", "bits8", "float4_e2m1fn_x2"}) {
    if (!evaluate("hasattr(torch, '" + name + "')").toBool()) continue;
    EXPECT_ERROR(ConversionError, "sub-byte", evaluate("torch.empty(2, dtype=torch." + name + ")"));
  }
  float element = 0;
  EXPECT_ERROR(ConversionError, "CUDA device 99",
               function("id")({Tensor::wrap(&element, {1}, DType::Float32, nullptr, {},
                                            {DeviceType::CUDA, 99})}));
}

TEST(Tensors, NumpyArraysAndStructuredOutputsConvert) {
  const Value shared = evaluate("(a := numpy.arange(6.0).reshape(2, 3).T, a.ctypes.data)");
  EXPECT_EQ(Value(reinterpret_cast<std::uintptr_t>(shared[0].toTensor().data())), shared[1]);
  EXPECT_EQ(shared[0].toTensor().toVector<double>(), (std::vector<double>{0, 3, 1, 4, 2, 5}));
  const Value expected = Tensor::fromVector(std::vector<std::int16_t>{2, 1});
  EXPECT_EQ(evaluate("numpy.array([1, 2], 'i2')[::-1]"), expected);
  EXPECT_EQ(evaluate("numpy.array([2, 1], '>i2')"), expected);
  EXPECT_EQ(evaluate("numpy.frombuffer(bytes([2, 0, 1, 0]), 'i2')"), expected);
  EXPECT_EQ(evaluate("numpy.array([True])").toTensor().dtype(), DType::Bool);
  EXPECT_EQ(evaluate("[numpy.float32(0.5), numpy.int8(3), numpy.True_, numpy.array(['a'])]"),
            Value::list({0.5, 3, true, Value::list({"a"})}));
  EXPECT_ERROR(ConversionError, "datetime64", evaluate("numpy.zeros(1, 'datetime64[s]')"));
  EXPECT_EQ(evaluate("torch.tensor([1, 7]).max(0)")["values"].toTensor().toVector<std::int64_t>(),
            (std::vector<std::int64_t>{7}));
  EXPECT_EQ(evaluate("torch.ones(2, 3).shape"), Value::tuple({2, 3}));
}

TEST(Tensors, AnInputLivesForAsLongAsPythonKeepsIt) {
  const ReplicatedObj keep = function("[]");
  const InterpreterSession session = keep.acquireSession();
  auto owner = std::make_shared<float>(4.F);
  const std::weak_ptr<float> watch = owner;
  keep.method("append")({Tensor::wrap(owner.get(), {}, DType::Float32, owner)});
  owner.reset();
  EXPECT_FALSE(watch.expired());
  Value result = keep.method("pop")();
  EXPECT_EQ(*result.toTensor().data<float>(), 4.F);
  // The interpreter is idle from here on, and must release it by itself.
  result = {};
  EXPECT_TRUE(eventually([&] { return watch.expired(); }));
}

TEST(Tensors, AResultKeepsItsMemoryWhenTheModelMovesOn) {
  const ReplicatedObj state = define(torchManager(), R"(
import torch
kept = torch.zeros(1)
def f(value):
    kept.data = torch.full([1 << 20], value)
    return kept
)");
  const InterpreterSession session = state.acquireSession();
  const Tensor first = state({1.0}).toTensor();
  for (int i = 0; i < 3; ++i) state({2.0});
  EXPECT_EQ(first.toVector<float>(), std::vector<float>(1 << 20, 1.F));
}

TEST(Tensors, DroppingAResultNeverWaitsForTheGil) {
  const InterpreterSession session = torchManager().acquire();
  session.exec("import ctypes, numpy, os, torch; ends = os.pipe()");
  Value result = session.eval("torch.from_numpy(numpy.ones(4))").toValue();
  const auto writeEnd = static_cast<int>(session.eval("ends[1]").toValue().toInt());
  std::thread dropper([&] {
    std::this_thread::sleep_for(50ms);
    result = {};
    EXPECT_EQ(write(writeEnd, "x", 1), 1);
  });
  // This keeps the GIL until the other thread has dropped the result.
  session.exec("ctypes.PyDLL(None).read(ends[0], ctypes.create_string_buffer(1), 1)");
  dropper.join();
}

TEST(Tensors, PassingEachResultBackInBuildsNoChain) {
  const InterpreterSession session = torchManager().acquire();
  const ReplicatedObj step = function("lambda x: x.add_(1)[:]");
  const auto owner = std::make_shared<float>(0.F);
  Tensor state = Tensor::wrap(owner.get(), {1}, DType::Float32, owner);
  for (int i = 0; i < 100; ++i) state = step({state}).toTensor();
  EXPECT_EQ(*state.data<float>(), 100.F);
  state = {};
  EXPECT_EQ(owner.use_count(), 1);
}

TEST(Gradients, AStreamsModesStayInsideIt) {
  const InterpreterSession session = torchManager().acquire();
  const ReplicatedObj modes = define(torchManager(), R"(
import torch
class Modes:
    def __call__(self): return (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == torch.float32, torch.is_grad_enabled()
    def items(self):
        with torch.autocast("cpu"), torch.no_grad():
            while True: yield self()
f = Modes()
)");
  CallOptions recording = CallOptions::withTimeout(600s);
  recording.recordGradients = true;
  {
    ResultStream stream = modes.method("items").stream();
    EXPECT_EQ(stream.next(), Value::tuple({false, false}));
    EXPECT_EQ(modes({}, {}, recording), Value::tuple({true, true}));
    EXPECT_EQ(stream.next(), Value::tuple({false, false}));
  }
  EXPECT_EQ(modes({}, {}, recording), Value::tuple({true, true}));
}

TEST(Gradients, AreOffForModelCallsAndOnInSessions) {
  const ReplicatedObj enabled = function("torch.is_grad_enabled");
  const InterpreterSession session = enabled.acquireSession();
  EXPECT_EQ(enabled(), Value(false));
  EXPECT_EQ(session.self()().toValue(), Value(true));
  EXPECT_EQ(enabled({}, {}, {.recordGradients = true}), Value(true));
  EXPECT_THROW(function("lambda: 1 / 0")(), PythonError);
  EXPECT_EQ(session.self()().toValue(), Value(true));
  EXPECT_EQ(function("lambda: (torch.is_grad_enabled() for _ in 'x')").stream().next(),
            Value(false));
}

}  // namespace
}  // namespace pyplex::testing
