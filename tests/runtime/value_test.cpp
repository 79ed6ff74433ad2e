// Value and Tensor by themselves, with no interpreter.

#include <dlpack/dlpack.h>

#include <limits>
#include <map>
#include <sstream>
#include <unordered_map>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

std::string printed(const Value& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

TEST(Value, TakesItsKindFromTheCppType) {
  EXPECT_TRUE(Value().isNone());
  EXPECT_TRUE(Value(nullptr).isNone());
  EXPECT_TRUE(Value(true).isBool());
  EXPECT_TRUE(Value(0).isInt());
  EXPECT_TRUE(Value(std::size_t{7}).isInt());
  EXPECT_TRUE(Value(1.5F).isFloat());
  EXPECT_TRUE(Value("text").isString());
  EXPECT_ERROR(ConversionError, "64-bit", Value{std::numeric_limits<std::uint64_t>::max()});
}

TEST(Value, NamesBothKindsWhenAskedForTheWrongOne) {
  EXPECT_ERROR(ConversionError, "tensor, and got list", Value::list({}).toTensor());
  EXPECT_ERROR(ConversionError, "int, and got float", Value(1.0).toInt());
  EXPECT_EQ(Value(3).toFloat(), 3.0);
}

TEST(Value, FindsItemsByIndexAndByName) {
  const Value value = Value::dict({{"scores", Value::namedTuple({{"low", 1}, {"high", 9}})}});
  EXPECT_EQ(value["scores"]["high"], Value(9));
  EXPECT_EQ(value["scores"][0], Value(1));
  EXPECT_FALSE(value.contains("labels"));
  EXPECT_ERROR(ConversionError, "no 'labels'", value["labels"]);
  EXPECT_ERROR(ConversionError, "no item 2", value["scores"][2]);
}

TEST(Value, PrintsAsPythonWould) {
  EXPECT_EQ(printed(Value::list({nullptr, true, 2, 0.1, 3.0, "it's", Value::bytes("\xff"),
                                 Value::tuple({1}), Value::dict({{1, Tensor::zeros({2, 3})}})})),
            R"([None, True, 2, 0.1, 3.0, 'it\'s', b'\xff', (1,), {1: tensor(float32, [2, 3])}])");
}

TEST(Tensor, CopiesAnyStridesIntoRowMajorOrder) {
  std::vector<int> data{0, 1, 2, 3, 4, 5};
  const auto view = [&](int* first, Shape shape, Strides strides) {
    return Tensor::wrap(first, std::move(shape), DType::Int32, nullptr, std::move(strides))
        .toVector<int>();
  };
  EXPECT_EQ(view(data.data(), {3, 2}, {1, 3}), (std::vector{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(view(&data[3], {2, 3}, {-3, 1}), (std::vector{3, 4, 5, 0, 1, 2}));
  EXPECT_EQ(view(data.data(), {2, 2}, {0, 2}), (std::vector{0, 2, 0, 2}));
  EXPECT_EQ(view(&data[4], {}, {}), (std::vector{4}));
  EXPECT_TRUE(view(nullptr, {2, 0}, {}).empty());
}

TEST(Tensor, RefusesShapesThatCannotBe) {
  EXPECT_ERROR(InvalidArgument, "negative", Tensor::empty({2, -1}));
  EXPECT_ERROR(InvalidArgument, "too large", Tensor::empty({1LL << 40, 1LL << 40}));
  EXPECT_ERROR(InvalidArgument, "vector has 3", Tensor::fromVector(std::vector{1, 2, 3}, {2, 2}));
  EXPECT_ERROR(InvalidArgument, "null data", Tensor::wrap(nullptr, {1}, DType::Int8, nullptr));
  EXPECT_ERROR(InvalidArgument, "strides", Tensor::copyOf("x", {1}, DType::Int8, {1, 1}));
  EXPECT_ERROR(ConversionError, "float32, not int64", Tensor::zeros({1}).data<std::int64_t>());
}

TEST(Tensor, CrossesDLPackWithoutACopyAndKeepsItsOwner) {
  auto owner = std::make_shared<double>(2.5);
  const std::weak_ptr<double> watch = owner;
  DLManagedTensor* managed = Tensor::wrap(owner.get(), {1}, DType::Float64, owner).toDLPack();
  owner.reset();
  EXPECT_EQ(Tensor::fromDLPack(managed).data(), watch.lock().get());
  EXPECT_TRUE(watch.expired());

  managed = Tensor::zeros({2}, DType::UInt8).toDLPack();
  managed->dl_tensor.dtype.bits = 4;
  EXPECT_ERROR(ConversionError, "sub-byte", Tensor::fromDLPack(managed));
}

TEST(Value, ComesFromStandardContainers) {
  EXPECT_EQ(Value(std::vector<std::string>{"a", "b"}), Value::list({"a", "b"}));
  EXPECT_EQ(Value(std::vector{true, false}), Value::list({true, false}));
  EXPECT_EQ(Value(std::array{1.5, 2.5}), Value::list({1.5, 2.5}));
  EXPECT_EQ(Value(std::vector<std::vector<int>>{{1}, {}}),
            Value::list({Value::list({1}), Value::list({})}));
  EXPECT_EQ(Value(std::map<std::string, Value>{{"a", 1}, {"b", "x"}}),
            Value::dict({{"a", 1}, {"b", "x"}}));
  EXPECT_EQ(Value(std::unordered_map<int, std::vector<int>>{{1, {2}}}),
            Value::dict({{1, Value::list({2})}}));
  // Braces around arguments must not turn them into one list.
  const Args two{1, 2};
  EXPECT_EQ(Args{two}.size(), 2U);
  EXPECT_EQ((Args{std::vector{1, 2}}).size(), 1U);
}

TEST(Error, HasASummaryWithoutTracebacks) {
  EXPECT_EQ(QueueFull("it is full").summary(), "it is full");
  const PythonError cause("KeyError", "1", "Traceback (most recent call last):\n  source\n");
  EXPECT_EQ(StartError(std::string("cannot start: ") + cause.what()).summary(),
            "cannot start: KeyError: 1");
  EXPECT_EQ(PythonError("KeyError", "", "Traceback...").summary(), "KeyError");
  EXPECT_EQ(PythonError("ValueError", "two\nlines\n", "Traceback...").summary(),
            "ValueError: two\nlines");
  EXPECT_EQ(
      PythonError("RuntimeError", "Traceback of TorchScript:\n  source\nthe cause\n", "").summary(),
      "RuntimeError: the cause");
}

}  // namespace
}  // namespace pyplex::testing
