// The protocol's tensors and datatypes.
#pragma once

#include <pyplex/tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::server {

/// An element type. Empty means BYTES, whose elements are strings.
using Datatype = std::optional<DType>;

/// "FP32" and so on. Empty for a type that the protocol lacks.
std::string_view datatypeName(Datatype datatype) noexcept;
/// Throws a Refusal, in which `what` names the field.
Datatype datatypeNamed(std::string_view name, std::string_view what);

/// "[2, 3]"
std::string shapeText(const Shape& shape);

/// An input or an output.
struct NamedTensor {
  std::string name;
  Datatype datatype{};
  Shape shape{};
  /// The elements, in row-major order: `strings` for BYTES, else `tensor`.
  Tensor tensor{};
  std::vector<std::string> strings{};

  std::size_t count() const noexcept {
    return datatype ? static_cast<std::size_t>(tensor.numel()) : strings.size();
  }
};

/// A 16-bit floating-point element, with this many bits of fraction.
template <int FractionBits>
struct Float16 {
  std::uint16_t bits;

  /// Rounds to the nearest, and to infinity beyond the largest.
  static Float16 from(double value) noexcept;
  explicit operator float() const noexcept;
};
using Half = Float16<10>;
using BFloat16 = Float16<7>;

/// Calls `function` with a value of the C++ type for `dtype`, which must be in the protocol.
template <typename Function>
auto withElementType(DType dtype, Function function) {
  // clang-format off
  switch (dtype) {
    case DType::Bool: return function(bool{});
    case DType::Int8: return function(std::int8_t{});
    case DType::Int16: return function(std::int16_t{});
    case DType::Int32: return function(std::int32_t{});
    case DType::Int64: return function(std::int64_t{});
    case DType::UInt8: return function(std::uint8_t{});
    case DType::UInt16: return function(std::uint16_t{});
    case DType::UInt32: return function(std::uint32_t{});
    case DType::UInt64: return function(std::uint64_t{});
    case DType::Float16: return function(Half{});
    case DType::BFloat16: return function(BFloat16{});
    case DType::Float32: return function(float{});
    default: return function(double{});
  }
  // clang-format on
}

}  // namespace pyplex::server
