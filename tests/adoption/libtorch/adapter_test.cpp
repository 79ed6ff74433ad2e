// <pyplex/torch.h>, against whichever libtorch this is built with.
#include <ATen/Parallel.h>
#include <pyplex/torch.h>

#include <cstdlib>
#include <thread>

#include "support.h"

namespace adapter_test {

using pyplex::Value;

/// Evaluates an expression of `x` in an interpreter.
Value inPython(const std::string& expression, const Value& x = {}) {
  const pyplex::InterpreterSession session = shared().native().acquire();
  session.exec("import collections, torch");
  return session.eval("lambda x: (" + expression + ")")({x}).toValue();
}

c10::IValue evaluate(const std::string& expression) {
  return pyplex::toIValue(inPython(expression));
}

TEST(Adapter, RunsTheTorchThatWasAskedFor) {
  const char* wanted = std::getenv("TORCH_VERSION");
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, wanted != nullptr ? wanted : ".",
                      inPython("str(torch.__version__)").toString());
}

TEST(Adapter, SharesAViewsMemoryBothWays) {
  const at::Tensor base = at::arange(24, at::kFloat).view({4, 6});
  const at::Tensor view = base.slice(0, 1).slice(1, 1, 6, 2).t();
  const at::Tensor back = pyplex::toTorch(inPython("x.neg_()", pyplex::fromTorch(view)).toTensor());
  EXPECT_EQ(back.data_ptr(), view.data_ptr());
  EXPECT_EQ(back.sizes(), view.sizes());
  EXPECT_EQ(back.strides(), view.strides());
  EXPECT_EQ(base[1][1].item<float>(), -7);
  EXPECT_EQ(base[1][2].item<float>(), 8);
}

TEST(Adapter, KeepsMemoryUntilTheLastSideDropsIt) {
  float number = 5;
  bool freed = false;
  at::Tensor tensor = at::from_blob(&number, {1}, [&](void*) { freed = true; });
  tensor = pyplex::toTorch(pyplex::fromTorch(tensor));
  EXPECT_FALSE(freed);
  std::thread([&] { tensor.reset(); }).join();
  EXPECT_TRUE(freed);
}

TEST(Adapter, MatchesEachElementTypeWithPythons) {
  int matched = 0;
  for (int number = 0; number <= static_cast<int>(pyplex::DType::Float8E8M0FNU); ++number) {
    const auto dtype = static_cast<pyplex::DType>(number);
    const std::string name(pyplex::dtypeName(dtype));
    at::Tensor tensor;
    try {
      tensor = pyplex::toTorch(pyplex::Tensor::zeros({1}, dtype));
    } catch (const pyplex::ConversionError& error) {
      EXPECT_EQ(error.what(), "the host's libtorch has no element type " + name);
      continue;
    }
    // The host's torch writes the number and the interpreter's reads it.
    tensor.copy_(at::full({1}, 2.0));
    const Value read = inPython("x.dtype == torch." + name + ", x.to(torch.complex128).real.item()",
                                pyplex::fromTorch(tensor));
    EXPECT_EQ(read, Value::tuple({true, dtype == pyplex::DType::Bool ? 1.0 : 2.0})) << name;
    ++matched;
  }
  EXPECT_GE(matched, 13);
}

TEST(Adapter, PassesTheValuesOfUnusualTensors) {
  const at::Tensor complex = at::complex(at::ones({1}), at::full({1}, 2.0));
  const at::Tensor weight = at::ones({2}).requires_grad_();
  const std::pair<at::Tensor, std::string> cases[] = {
      {complex.conj(), "[(1-2j)]"},
      {at::imag(complex.conj()), "[-2.0]"},
      {at::_efficientzerotensor({2}), "[0.0, 0.0]"},
      {weight * 3, "[3.0, 3.0]"},
      {at::scalar_tensor(4), "4.0"},
      {at::ones({1}).expand({2}), "[1.0, 1.0]"},
      {at::empty({2, 0}), "[[], []]"},
  };
  for (const auto& [tensor, expected] : cases) {
    const pyplex::Tensor crossed = pyplex::fromTorch(tensor);
    EXPECT_EQ(inPython("str(x.tolist())", crossed).toString(), expected);
    EXPECT_EQ(pyplex::toTorch(crossed).sizes(), tensor.sizes());
    EXPECT_FALSE(pyplex::toTorch(crossed).requires_grad());
  }
  float numbers[] = {0, 1, 2};
  const auto reversed = pyplex::Tensor::wrap(numbers + 2, {3}, pyplex::DType::Float32, {}, {-1});
  EXPECT_TRUE(pyplex::toTorch(reversed).equal(at::arange(3, at::kFloat).flip(0)));
}

TEST(Adapter, RefusesTensorsThatAreNotDense) {
  const at::Tensor ones = at::ones({2});
  EXPECT_ERROR("undefined", pyplex::fromTorch(at::Tensor()));
  EXPECT_ERROR("to_dense()", pyplex::fromTorch(ones.to_sparse()));
  EXPECT_ERROR("dequantize()", pyplex::fromTorch(at::quantize_per_tensor(ones, 1, 0, at::kQInt8)));
  EXPECT_ERROR("device meta", pyplex::fromTorch(at::empty({2}, at::kMeta)));
}

TEST(Adapter, GivesContainersTheTypesOfTorchScript) {
  const std::pair<const char*, const char*> cases[] = {
      {"[torch.ones(1), torch.ones(2, 3).int()]", "List[Tensor]"},
      {"[]", "List[Tensor]"},
      {"[1, None]", "List[Optional[int]]"},
      {"[1, 'a']", "List[Any]"},
      {"[(torch.ones(1), 1.5), (torch.ones(2), 2.5)]", "List[Tuple[Tensor, float]]"},
      {"{}", "Dict[str, Tensor]"},
      {"{'a': [True]}", "Dict[str, List[bool]]"},
      {"{1: b'', 2.5: ''}", "Dict[Any, str]"},
  };
  for (const auto& [expression, type] : cases) {
    EXPECT_EQ(evaluate(expression).type()->annotation_str(), type) << expression;
  }
  EXPECT_EQ(evaluate("[3, 4]").toIntVector(), (std::vector<std::int64_t>{3, 4}));
  EXPECT_EQ(evaluate("b'\\x00\\xff'").toStringRef(), std::string("\0\xff", 2));
  EXPECT_EQ(evaluate("collections.namedtuple('T', 'a')([1, ''])").toTupleRef().size(), 1U);
}

TEST(Adapter, RoundTripsNestedValues) {
  const Value value = inPython(
      "{'z': (None, True, -2**63, 0.5, 'é'), 'a': [[torch.arange(3)], []], "
      "'max': torch.eye(2).max(0), 7: ()}");
  const Value back = pyplex::fromIValue(pyplex::toIValue(value));
  EXPECT_EQ(back, value);
  EXPECT_EQ(back["max"].fieldNames(), (std::vector<std::string>{"values", "indices"}));
  EXPECT_EQ(back["a"][0][0].toTensor().data(), value["a"][0][0].toTensor().data());

  const c10::IValue odd = c10::ivalue::Tuple::create(at::Tensor(), at::Device(at::kCUDA, 1));
  EXPECT_EQ(pyplex::fromIValue(odd), Value::tuple({nullptr, "cuda:1"}));
}

TEST(Adapter, RefusesValuesWithNoFormOnTheOtherSide) {
  EXPECT_ERROR("ComplexDouble", pyplex::fromIValue(c10::complex<double>(1, 2)));
  EXPECT_ERROR("key of the kind tuple", evaluate("{(1, 2): 3}"));
  c10::impl::GenericList endless(c10::AnyType::get());
  endless.push_back(c10::IValue(endless));
  EXPECT_ERROR("holds itself", pyplex::fromIValue(endless));
  endless.clear();
}

TEST(Adapter, LeavesTheHostsThreadCountAndModesAlone) {
  shared();
  at::set_num_threads(3);
  const c10::InferenceMode inference;
  EXPECT_TRUE(inPython("torch.is_grad_enabled()").toBool());
  const at::Tensor large = at::ones({512, 512});
  const at::Tensor product =
      pyplex::toTorch(inPython("x @ x", pyplex::fromTorch(large)).toTensor());
  EXPECT_TRUE(product.equal(large.mm(large)));
  EXPECT_EQ(at::get_num_threads(), 3);
}

}  // namespace adapter_test
