// Inputs and outputs, with the Open Inference Protocol's datatypes, and the limits on their sizes.
#pragma once

#include <pyplex/tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::server {

constexpr std::size_t kMaxTensors = 4096;
constexpr std::size_t kMaxDimensions = 32;
constexpr std::size_t kMaxElements = std::size_t{1} << 31;
/// The maximum number of elements in all of a request's BYTES inputs. Each becomes a Python object,
/// many times its size.
constexpr std::size_t kMaxStrings = std::size_t{1} << 20;
/// About what a list, or a string or a number in one, takes on its way to a model.
constexpr std::size_t kBytesPerObject = 176;

/// An element type. Empty means BYTES, whose elements are strings.
using Datatype = std::optional<DType>;

/// "FP32" and so on. Empty for a type that the protocol lacks.
std::string_view datatypeName(Datatype datatype) noexcept;
/// Throws a RequestError, in which `what` names the field.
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
  /// Whether the client has shown that the strings are bytes, even if they could be read as text.
  bool isBinary = false;

  std::size_t count() const noexcept {
    return datatype ? static_cast<std::size_t>(tensor.numel()) : strings.size();
  }
};

/// An input or an output in a model's signature. A size of -1 matches any.
struct TensorSpec {
  std::string name;
  Datatype datatype{};
  Shape shape{};
  bool isOptional = false;
  /// If not, the datatype and the shape mean nothing.
  bool isKnown = true;
  /// Whether a plain JSON value for this input must be made into a tensor.
  bool isTensor = true;
  /// An output's classes, by index.
  std::vector<std::string> labels{};

  /// Empty if the tensor fits, else how it differs: "is INT64 [3], but ...".
  std::string mismatch(const NamedTensor& tensor) const;
};

/// The input that gets a request's only value: the first that is not optional. Null if there is
/// none.
const TensorSpec* mainInput(const std::vector<TensorSpec>& inputs);

/// 1 for "INPUT__1". Triton's clients name tensors by their position like this.
std::optional<std::size_t> indexInName(std::string_view name, std::string_view separator = "__");

/// The first element with this `name`, or null.
template <typename Named>
const Named* findNamed(const std::vector<Named>& all, std::string_view name) {
  for (const Named& one : all) {
    if (one.name == name) return &one;
  }
  return nullptr;
}

template <typename Named>
std::vector<std::string> namesOf(const std::vector<Named>& all) {
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Named& one : all) names.push_back(one.name);
  return names;
}

/// How many inner lists this shape has as nested Python lists. Each costs memory, even if empty.
/// The shape must have passed countElements.
std::size_t listsIn(const Shape& shape);

/// The number of elements. Throws a RequestError about `what` if it is beyond the limits above.
std::size_t countElements(const NamedTensor& tensor, const std::string& what);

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
