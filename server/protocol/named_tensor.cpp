#include "server/protocol/named_tensor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/support/refusal.h"
#include "server/support/text.h"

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
constexpr int kLeastExponent = 2 - (1 << (14 - FractionBits));

}  // namespace

std::string_view datatypeName(Datatype datatype) noexcept {
  for (const auto& [name, value] : kDatatypes) {
    if (value == datatype) return name;
  }
  return {};
}

Datatype datatypeNamed(std::string_view name, std::string_view what) {
  for (const auto& [known, value] : kDatatypes) {
    if (equalsIgnoringCase(known, name)) return value;
  }
  std::string message = std::string(what) + " is " + inQuotes(name) + ", and must be one of";
  for (const auto& entry : kDatatypes) message.append(" ").append(entry.first);
  throw Refusal(message);
}

std::string shapeText(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text + "]";
}

template <int FractionBits>
Float16<FractionBits> Float16<FractionBits>::from(double value) noexcept {
  constexpr int kLeast = kLeastExponent<FractionBits>;
  int magnitude = kInfinity<FractionBits>;
  if (std::isnan(value)) {
    magnitude |= 1 << (FractionBits - 1);
  } else if (std::isfinite(value)) {
    const int exponent = value == 0 ? kLeast : std::max(std::ilogb(value), kLeast);
    // The leading 1 of a normal number, and a carry from rounding, add to the exponent's bits.
    const double units = std::nearbyint(std::ldexp(std::abs(value), FractionBits - exponent));
    magnitude =
        std::min(magnitude, ((exponent - kLeast) << FractionBits) + static_cast<int>(units));
  }
  return {static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? kSignBit : 0))};
}

template <int FractionBits>
Float16<FractionBits>::operator float() const noexcept {
  const int magnitude = bits & ~kSignBit;
  const int scale = std::max(magnitude >> FractionBits, 1) - 1;
  float value = std::ldexp(static_cast<float>(magnitude - (scale << FractionBits)),
                           scale + kLeastExponent<FractionBits> - FractionBits);
  if (magnitude >= kInfinity<FractionBits>) {
    value = magnitude == kInfinity<FractionBits> ? INFINITY : NAN;
  }
  return (bits & kSignBit) != 0 ? -value : value;
}

template struct Float16<10>;
template struct Float16<7>;

}  // namespace pyplex::server
