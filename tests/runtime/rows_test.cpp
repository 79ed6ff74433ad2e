// Joining values along their rows, and splitting them again.
#include "runtime/batching/rows.h"

#include <gtest/gtest.h>

namespace pyplex::detail {
namespace {

Tensor matrixOf(std::vector<float> values, std::int64_t rows) {
  const auto columns = static_cast<std::int64_t>(values.size()) / rows;
  return Tensor::fromVector(std::move(values), {rows, columns});
}

Tensor transposed(const Tensor& matrix) {
  return Tensor::wrap(matrix.data(), {matrix.shape()[1], matrix.shape()[0]}, matrix.dtype(),
                      std::make_shared<Tensor>(matrix), {1, matrix.shape()[1]});
}

TEST(Rows, AreCountedOnlyWhereAllLeavesAgree) {
  const Value two = Tensor::zeros({2, 5});
  EXPECT_EQ(countRows(Value::tuple({two, 7, Value::dict({{"a", Value::list({1, 2})}})})), 2U);
  EXPECT_EQ(countRows(Value::tuple({two, Tensor::zeros({3}), two})), 0U);
  EXPECT_EQ(countRows(Value::tuple({7, Tensor::zeros({})})), 0U);
  float memory = 0;
  EXPECT_EQ(countRows(Tensor::wrap(&memory, {1}, DType::Float32, {}, {}, {DeviceType::CUDA})), 0U);
}

TEST(Rows, JoinOnlyIfAllElseIsEqual) {
  const auto input = [](const char* key, Tensor tensor, int scalar) {
    return Value::tuple({Value::dict({{key, std::move(tensor)}}), scalar});
  };
  const Value first = input("x", Tensor::zeros({1, 2}), 0);
  EXPECT_TRUE(canJoin(first, input("x", Tensor::zeros({3, 2}), 0)));
  EXPECT_FALSE(canJoin(first, input("y", Tensor::zeros({1, 2}), 0)));
  EXPECT_FALSE(canJoin(first, input("x", Tensor::zeros({1, 3}), 0)));
  EXPECT_FALSE(canJoin(first, input("x", Tensor::zeros({1, 2}, DType::Int32), 0)));
  EXPECT_FALSE(canJoin(first, input("x", Tensor::zeros({1, 2}), 1)));
  EXPECT_FALSE(canJoin(Value::list({1}), Value::list({"one"})));
}

TEST(Rows, JoiningCopiesAndSlicingViewsWhateverTheStrides) {
  const Tensor inList = Tensor::zeros({1});
  const Value first = Value::namedTuple({{"x", matrixOf({1, 2}, 1)}, {"l", Value::list({inList})}});
  const Value second = Value::namedTuple(
      {{"x", transposed(matrixOf({3, 5, 4, 6}, 2))}, {"l", Value::list({inList, inList})}});
  const Value joined = joinRows({first, second});
  EXPECT_EQ(joined["x"], matrixOf({1, 2, 3, 4, 5, 6}, 3));
  EXPECT_NE(joined["l"][0].toTensor().data(), inList.data());
  EXPECT_EQ(sliceRows(joined, 0, 1), first);
  EXPECT_EQ(sliceRows(joined, 1, 2), second);
  EXPECT_EQ(sliceRows(transposed(matrixOf({1, 2, 3, 4}, 2)), 1, 1), matrixOf({2, 4}, 1));
  EXPECT_EQ(sliceRows(Tensor::zeros({3, 0}), 1, 2), Tensor::zeros({2, 0}));
}

TEST(Rows, ItTakesTwoSizesToProveAModelAndOneBatchToRefuteIt) {
  using State = BatchabilityCheck::State;
  BatchabilityCheck check;
  const auto after = [&](const Shape& shape, std::size_t rows, bool isJoined) {
    check.recordResult(Value::tuple({Tensor::zeros(shape), nullptr}), rows, isJoined);
    return check.state();
  };
  EXPECT_EQ(after({2, 4}, 1, false), State::Unknown);
  EXPECT_EQ(after({2, 4}, 2, false), State::OneSizeFits);
  EXPECT_EQ(after({2, 4}, 2, true), State::OneSizeFits);
  EXPECT_EQ(after({3, 4}, 3, true), State::Proven);
  EXPECT_EQ(after({}, 1, false), State::Proven);
  EXPECT_EQ(after({3}, 3, true), State::Refuted);
  EXPECT_EQ(after({4, 4}, 4, true), State::Refuted);
}

}  // namespace
}  // namespace pyplex::detail
