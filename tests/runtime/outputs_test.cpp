// Splitting a result into named outputs.
#include <gtest/gtest.h>
#include <pyplex/outputs.h>

namespace pyplex {
namespace {

constexpr OutputOptions kTables{.tables = true};

TEST(NamedOutputs, AreNamedByTheirPaths) {
  const Value x = Tensor::zeros({2});
  EXPECT_EQ(namedOutputs(x), (Kwargs{{"output_0", x}}));
  EXPECT_EQ(namedOutputs(Value()), Kwargs());
  EXPECT_EQ(namedOutputs(Value::tuple({x, nullptr, 3})),
            (Kwargs{{"output_0", x}, {"output_2", 3}}));
  EXPECT_EQ(namedOutputs(Value::list({x, x})), (Kwargs{{"output_0", x}, {"output_1", x}}));
  const Value nested = Value::dict(
      {{"a", Value::namedTuple({{"low", 1}})}, {7, Value::tuple({"s", x})}, {0.5, true}});
  EXPECT_EQ(namedOutputs(nested), (Kwargs{{"a.low", 1}, {"7.0", "s"}, {"7.1", x}, {"0.5", true}}));
}

TEST(NamedOutputs, OnlyRectangularListsOfOneKindAreArrays) {
  const Value row = Value::list({1, 2.5});
  for (const Value& array : {row, Value::list({row, row}), Value::list({}), Value::bytes("b")}) {
    EXPECT_EQ(namedOutputs(array), (Kwargs{{"output_0", array}}));
  }
  for (const Value& other : {Value::list({row, Value::list({1})}), Value::list({1, true}),
                             Value::list({1, row}), Value::tuple({1, 2})}) {
    EXPECT_EQ(namedOutputs(other, kTables),
              (Kwargs{{"output_0", other[0]}, {"output_1", other[1]}}));
  }
}

TEST(NamedOutputs, ReadRowsAsATableOnlyWhenAskedTo) {
  const Value records = Value::list({Value::dict({{"a", 1}}), Value::dict({{"a", 2}})});
  EXPECT_EQ(namedOutputs(records), (Kwargs{{"output_0.a", 1}, {"output_1.a", 2}}));
  EXPECT_EQ(namedOutputs(records, kTables), (Kwargs{{"a", Value::list({1, 2})}}));
  const Value unlike = Value::list({Value::dict({{"a", 1}}), Value::dict({{"b", 2}})});
  EXPECT_EQ(namedOutputs(unlike, kTables), (Kwargs{{"output_0.a", 1}, {"output_1.b", 2}}));

  for (const Value& table :
       {Value::list({Value::tuple({1, 2})}), Value::list({"text", Value::bytes("bytes")})}) {
    EXPECT_EQ(namedOutputs(table).size(), 2U);
    EXPECT_EQ(namedOutputs(table, kTables), (Kwargs{{"output_0", table}}));
  }
}

}  // namespace
}  // namespace pyplex
