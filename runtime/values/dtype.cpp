#include <pyplex/errors.h>

#include <array>
#include <string>

#include "runtime/values/dtype_table.h"

namespace pyplex {
namespace {

struct Row {
  std::string_view name;
  dlpack::Code code;
  std::uint8_t bits;
};

// In the order of DType.
constexpr std::array<Row, 24> kRows{{
    {"bool", dlpack::kBool, 8},
    {"int8", dlpack::kInt, 8},
    {"int16", dlpack::kInt, 16},
    {"int32", dlpack::kInt, 32},
    {"int64", dlpack::kInt, 64},
    {"uint8", dlpack::kUInt, 8},
    {"uint16", dlpack::kUInt, 16},
    {"uint32", dlpack::kUInt, 32},
    {"uint64", dlpack::kUInt, 64},
    {"float16", dlpack::kFloat, 16},
    {"bfloat16", dlpack::kBFloat, 16},
    {"float32", dlpack::kFloat, 32},
    {"float64", dlpack::kFloat, 64},
    {"complex32", dlpack::kComplex, 32},
    {"complex64", dlpack::kComplex, 64},
    {"complex128", dlpack::kComplex, 128},
    {"float8_e3m4", dlpack::kFloat8E3M4, 8},
    {"float8_e4m3", dlpack::kFloat8E4M3, 8},
    {"float8_e4m3b11fnuz", dlpack::kFloat8E4M3B11FNUZ, 8},
    {"float8_e4m3fn", dlpack::kFloat8E4M3FN, 8},
    {"float8_e4m3fnuz", dlpack::kFloat8E4M3FNUZ, 8},
    {"float8_e5m2", dlpack::kFloat8E5M2, 8},
    {"float8_e5m2fnuz", dlpack::kFloat8E5M2FNUZ, 8},
    {"float8_e8m0fnu", dlpack::kFloat8E8M0FNU, 8},
}};
static_assert(kRows.size() == static_cast<std::size_t>(DType::Float8E8M0FNU) + 1);

const Row& rowOf(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= kRows.size()) throw InvalidArgument(std::to_string(index) + " is not a DType");
  return kRows[index];
}

}  // namespace

std::string_view dtypeName(DType dtype) { return rowOf(dtype).name; }

std::size_t dtypeSize(DType dtype) { return rowOf(dtype).bits / 8U; }

DLDataType detail::toDLPackType(DType dtype) {
  const Row& row = rowOf(dtype);
  return {row.code, row.bits, 1};
}

DType detail::fromDLPackType(DLDataType type) {
  for (std::size_t i = 0; i < kRows.size() && type.lanes == 1; ++i) {
    if (kRows[i].code == type.code && kRows[i].bits == type.bits) return static_cast<DType>(i);
  }
  throw ConversionError("the DLPack type with code " + std::to_string(type.code) + ", " +
                        std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) +
                        " lanes is not supported: sub-byte, vector and opaque types are not");
}

}  // namespace pyplex
