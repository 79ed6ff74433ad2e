#include "server/inference/named_tensor.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

constexpr std::pair<std::string_view, Datatype> kDatatypes[] = {
    {"FP32", DType::Float32},  {"FP64", DType::Float64},  {"FP16", DType::Float16},
    {"BF16", DType::BFloat16}, {"INT8", DType::Int8},     {"INT16", DType::Int16},
    {"INT32", DType::Int32},   {"INT64", DType::Int64},   {"UINT8", DType::UInt8},
    {"UINT16", DType::UInt16}, {"UINT32", DType::UInt32}, {"UINT64", DType::UInt64},
    {"BOOL", DType::Bool},     {"BYTES", std::nullopt}};

constexpr int kSignBit = 0x8000;
template <int FractionBits>
constexpr int kInfinity = 0x7FFF >> FractionBits << FractionBits;
/// The exponent of the smallest normal number.
template <int FractionBits>
constexpr int kMinExponent = 2 - (1 << (14 - FractionBits));

}  // namespace

std::string_view datatypeName(Datatype datatype) noexcept {
  for (const auto& [name, value] : kDatatypes) {
    if (value == datatype) return name;
  }
  return {};
}

Datatype datatypeNamed(std::string_view name, std::string_view what) {
  for (const auto& [known, value] : kDatatypes) {
    if (base::equalsIgnoringCase(known, name)) return value;
  }
  std::string message = std::string(what) + " is " + base::inQuotes(name) + ", and must be one of";
  for (const auto& entry : kDatatypes) message.append(" ").append(entry.first);
  throw RequestError(message);
}

std::string shapeText(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text + "]";
}

std::string TensorSpec::mismatch(const NamedTensor& tensor) const {
  const auto fits = [](std::int64_t wanted, std::int64_t size) {
    return wanted == -1 || wanted == size;
  };
  if (datatype == tensor.datatype &&
      std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(), fits)) {
    return {};
  }
  return std::string("is ").append(datatypeName(tensor.datatype)) + " " + shapeText(tensor.shape) +
         ", but the model's signature says " + std::string(datatypeName(datatype)) + " " +
         shapeText(shape);
}

const TensorSpec* mainInput(const std::vector<TensorSpec>& inputs) {
  for (const TensorSpec& input : inputs) {
    if (!input.isOptional) return &input;
  }
  return inputs.empty() ? nullptr : inputs.data();
}

std::optional<std::size_t> indexInName(std::string_view name, std::string_view separator) {
  const std::size_t start = name.rfind(separator);
  if (start == std::string_view::npos) return std::nullopt;
  const char* last = name.data() + name.size();
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.data() + start + separator.size(), last, index);
  return error == std::errc() && end == last ? std::optional(index) : std::nullopt;
}

std::size_t listsIn(const Shape& shape) {
  std::size_t lists = 0;
  std::size_t atLevel = 1;
  for (std::size_t i = 0; i + 1 < shape.size(); ++i) {
    atLevel *= static_cast<std::size_t>(shape[i]);
    lists += atLevel;
  }
  return lists;
}

std::size_t countElements(const NamedTensor& tensor, const std::string& what) {
  const std::size_t limit = tensor.datatype ? kMaxElements : kMaxStrings;
  // A size of 0 counts as 1: an empty tensor still has strides, which must not overflow.
  std::size_t product = 1;
  bool isEmpty = false;
  for (const std::int64_t size : tensor.shape) {
    isEmpty = isEmpty || size == 0;
    if (static_cast<std::size_t>(size) > limit / product) {
      throw RequestError(what + " has the shape " + shapeText(tensor.shape) +
                         ", beyond the limit of " + std::to_string(limit) + " elements");
    }
    product *= static_cast<std::size_t>(std::max<std::int64_t>(size, 1));
  }
  if (!tensor.datatype && listsIn(tensor.shape) > limit) {
    throw RequestError(what + " has the shape " + shapeText(tensor.shape) +
                       ", beyond the limit of " + std::to_string(limit) + " lists");
  }
  return isEmpty ? 0 : product;
}

template <int FractionBits>
Float16<FractionBits> Float16<FractionBits>::from(double value) noexcept {
  constexpr int kMin = kMinExponent<FractionBits>;
  int magnitude = kInfinity<FractionBits>;
  if (std::isnan(value)) {
    magnitude |= 1 << (FractionBits - 1);
  } else if (std::isfinite(value)) {
    const int exponent = value == 0 ? kMin : std::max(std::ilogb(value), kMin);
    // The leading 1 of a normal number, and a carry from rounding, add to the exponent's bits.
    const double units = std::nearbyint(std::ldexp(std::abs(value), FractionBits - exponent));
    magnitude = std::min(magnitude, ((exponent - kMin) << FractionBits) + static_cast<int>(units));
  }
  return {static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? kSignBit : 0))};
}

template <int FractionBits>
Float16<FractionBits>::operator float() const noexcept {
  const int magnitude = bits & ~kSignBit;
  const int scale = std::max(magnitude >> FractionBits, 1) - 1;
  float value = std::ldexp(static_cast<float>(magnitude - (scale << FractionBits)),
                           scale + kMinExponent<FractionBits> - FractionBits);
  if (magnitude >= kInfinity<FractionBits>) {
    value = magnitude == kInfinity<FractionBits> ? INFINITY : NAN;
  }
  return (bits & kSignBit) != 0 ? -value : value;
}

template struct Float16<10>;
template struct Float16<7>;

}  // namespace pyplex::server
