// Making one argument of a Python call, in the form that its parameter's annotation asks for.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "server/inference/named_tensor.h"

namespace pyplex::server {

/// Told the bytes that an input's lists and scalars will take, before they are made. It may throw.
using Reserve = std::function<void(std::size_t bytes)>;

struct Parameter {
  /// How the annotation mentions tensors: not at all, Tensor, list[Tensor] or dict[str, Tensor].
  enum class Tensors : std::uint8_t { None, One, List, Dict };

  Parameter() = default;
  explicit Parameter(const Signature::Parameter& declared);

  std::string name;
  /// The annotation, as the number of lists around a leaf type: 1 and "str" for list[str]. The
  /// leaf is empty unless it is str, bytes, int, float or bool.
  std::string leaf;
  std::size_t listDepth = 0;
  Tensors tensors = Tensors::None;
  bool hasDefault = false;
  bool takesPosition = true;
  bool takesKeyword = true;
};

// These throw RequestError if the annotation rules out what was sent.

/// A tensor, or else Python's own lists and scalars: for BYTES, and where an annotation asks. It
/// takes the input's elements.
Value toArgument(NamedTensor& input, const Parameter& parameter, const Reserve& reserve);
/// The same for a value that came as no tensor.
Value toArgument(const Value& value, const Parameter& parameter);

/// What the annotation tells of the input that the parameter takes.
TensorSpec specOf(const Parameter& parameter);

}  // namespace pyplex::server
