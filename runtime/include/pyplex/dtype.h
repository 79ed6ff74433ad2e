// The element types of tensors.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace pyplex {

/// Every element type of DLPack that fills whole bytes.
enum class DType : std::uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex32,
  Complex64,
  Complex128,
  Float8E3M4,
  Float8E4M3,
  Float8E4M3B11FNUZ,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0FNU,
};

/// The name that torch uses, such as "float32".
std::string_view dtypeName(DType dtype);

/// The bytes in one element.
std::size_t dtypeSize(DType dtype);

/// The element type that matches the C++ type T.
template <typename T>
constexpr DType dtypeOf() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_integral_v<U>) {
    constexpr bool isSigned = std::is_signed_v<U>;
    static_assert(sizeof(U) <= 8, "no tensor element type matches T");
    if (sizeof(U) == 1) return isSigned ? DType::Int8 : DType::UInt8;
    if (sizeof(U) == 2) return isSigned ? DType::Int16 : DType::UInt16;
    if (sizeof(U) == 4) return isSigned ? DType::Int32 : DType::UInt32;
    return isSigned ? DType::Int64 : DType::UInt64;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::Float64;
  } else if constexpr (std::is_same_v<U, std::complex<float>>) {
    return DType::Complex64;
  } else {
    static_assert(std::is_same_v<U, std::complex<double>>, "no tensor element type matches T");
    return DType::Complex128;
  }
}

}  // namespace pyplex
#pragma GCC visibility pop
