#include "server/inference/arguments.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>

#include "base/text.h"
#include "server/errors.h"
#include "server/inference/values.h"
#include "server/json/base64.h"

namespace pyplex::server {
namespace {

using Tensors = Parameter::Tensors;

[[noreturn]] void refuseFor(const Parameter& parameter, const std::string& fault) {
  std::string type = parameter.tensors == Tensors::None ? parameter.leaf : "Tensor";
  if (parameter.tensors == Tensors::Dict) type = "dict[str, Tensor]";
  for (std::size_t i = 0; i < parameter.listDepth; ++i) type.insert(0, "list[").append("]");
  throw RequestError("the model takes " + base::inQuotes(parameter.name) + " as " + type +
                     ", but " + fault);
}

[[noreturn]] void refuseFor(const Parameter& parameter, const NamedTensor& input,
                            const std::string& fault) {
  refuseFor(parameter, "input " + base::inQuotes(input.name) + " " + fault);
}

[[noreturn]] void refuseForm(const Parameter& parameter, const NamedTensor& input) {
  refuseFor(parameter, input,
            std::string("is ").append(datatypeName(input.datatype)) + " " + shapeText(input.shape));
}

Value::Items stringsOf(NamedTensor& input, const Parameter& parameter) {
  bool isText = (input.isBinary ? parameter.leaf == "str" : parameter.leaf != "bytes") &&
                std::all_of(input.strings.begin(), input.strings.end(), base::isUtf8);
  if (!isText && parameter.leaf == "str") {
    if (!input.isBinary) refuseFor(parameter, input, "is not UTF-8");
    // It came as base64, and the model must mean to decode that itself.
    for (std::string& bytes : input.strings) bytes = toBase64(bytes);
    isText = true;
  }
  Value::Items items;
  items.reserve(input.count());
  for (std::string& text : input.strings) {
    items.push_back(isText ? Value(std::move(text)) : Value::bytes(std::move(text)));
  }
  return items;
}

/// A number as Python's int, float or bool. Empty if it is no whole INT64, or is not 0 or 1.
template <typename T>
std::optional<Value> converted(T number, std::string_view leaf) {
  if constexpr (!std::is_arithmetic_v<T>) {
    return converted(static_cast<float>(number), leaf);
  } else {
    const auto real = static_cast<double>(number);
    if (leaf == "float") return Value(real);
    if (leaf == "bool") {
      if (real != 0 && real != 1) return std::nullopt;
      return Value(real == 1);
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63) return std::nullopt;
    } else if constexpr (std::is_same_v<T, std::uint64_t>) {
      if (number > INT64_MAX) return std::nullopt;
    }
    return Value(static_cast<std::int64_t>(number));
  }
}

Value::Items numbersOf(const NamedTensor& input, const Parameter& parameter) {
  Value::Items items;
  withElementType(*input.datatype, [&]<typename T>(T) {
    const auto* elements = static_cast<const T*>(input.tensor.data());
    for (std::size_t i = 0; i < input.count(); ++i) {
      std::optional<Value> item = converted(elements[i], parameter.leaf);
      if (!item) {
        refuseFor(parameter, input,
                  (parameter.leaf == "bool" ? "is not 0 or 1" : "is not a whole INT64") +
                      (" at element " + std::to_string(i)));
      }
      items.push_back(std::move(*item));
    }
  });
  return items;
}

Value nested(const Shape& shape, std::size_t depth, Value::Items::iterator& next) {
  if (depth == shape.size()) return std::move(*next++);
  Value::Items items(static_cast<std::size_t>(shape[depth]));
  for (Value& item : items) item = nested(shape, depth + 1, next);
  return Value::list(std::move(items));
}

/// One tensor for each index of the first dimension, over the input's own memory.
Value rowsOf(const NamedTensor& input, const Parameter& parameter, const Reserve& reserve) {
  if (!input.datatype || input.shape.empty()) refuseForm(parameter, input);
  const std::size_t count =
      countElements({{}, std::nullopt, {input.shape[0]}}, "input " + base::inQuotes(input.name));
  // A tensor object is about as large as four strings.
  if (reserve) reserve(4 * count * kBytesPerObject);
  const Shape shape(input.shape.begin() + 1, input.shape.end());
  const auto owner = std::make_shared<Tensor>(input.tensor);
  Value::Items rows;
  for (std::size_t i = 0; i < count; ++i) {
    char* row = static_cast<char*>(owner->data()) + i * (owner->nbytes() / count);
    rows.emplace_back(Tensor::wrap(row, shape, *input.datatype, owner));
  }
  return Value::list(std::move(rows));
}

std::optional<Value> toLeaf(const Value& value, std::string_view leaf) {
  if (leaf == "str") return value.isString() ? std::optional(value) : std::nullopt;
  if (leaf == "bytes") {
    if (value.isString()) return Value::bytes(value.toString());
    return value.isBytes() ? std::optional(value) : std::nullopt;
  }
  if (value.isBool()) return leaf == "bool" ? std::optional(value) : std::nullopt;
  if (value.isInt()) return converted(value.toInt(), leaf);
  if (value.isFloat()) return converted(value.toFloat(), leaf);
  if (!value.isString() || leaf != "float") return std::nullopt;
  // The Open Inference Protocol's gRPC parameters have no floats, so its clients send text.
  try {
    const std::optional<double> number = JsonDocument(value.toString(), "it").root().asDouble();
    return number ? std::optional(Value(*number)) : std::nullopt;
  } catch (const RequestError&) {
    return std::nullopt;
  }
}

Value conformed(const Value& value, const Parameter& parameter, std::size_t depth) {
  if (depth == 0) {
    if (std::optional<Value> leaf = toLeaf(value, parameter.leaf)) return std::move(*leaf);
  } else if (value.isList()) {
    Value::Items items;
    for (const Value& item : value.toList()) items.push_back(conformed(item, parameter, depth - 1));
    return Value::list(std::move(items));
  }
  refuseFor(parameter, "the request has " + valueText(value) + " there");
}

}  // namespace

Parameter::Parameter(const Signature::Parameter& declared)
    : name(declared.name),
      hasDefault(declared.hasDefault),
      takesPosition(declared.kind != Signature::Kind::KeywordOnly),
      takesKeyword(declared.kind != Signature::Kind::PositionalOnly) {
  std::string_view text = declared.annotation;
  const auto unwrap = [&text](std::string_view start) {
    if (!text.starts_with(start) || !text.ends_with(']')) return false;
    text = text.substr(start.size(), text.size() - start.size() - 1);
    return true;
  };
  const bool isDict = unwrap("dict[str,") || unwrap("Dict[str,") || unwrap("Mapping[str,");
  std::size_t depth = 0;
  while (!isDict && unwrap("list[")) ++depth;
  if ((text == "Tensor" || text == "torch.Tensor") && depth <= 1) {
    tensors = isDict ? Tensors::Dict : depth == 1 ? Tensors::List : Tensors::One;
    listDepth = depth;
  } else if (!isDict && (text == "str" || text == "bytes" || text == "int" || text == "float" ||
                         text == "bool")) {
    leaf = text;
    listDepth = depth;
  }
}

Value toArgument(NamedTensor& input, const Parameter& parameter, const Reserve& reserve) {
  if (parameter.tensors == Tensors::List) return rowsOf(input, parameter, reserve);
  if (input.datatype && parameter.leaf.empty()) return std::move(input.tensor);
  Shape shape = input.shape;
  if (!parameter.leaf.empty()) {
    // Clients send one string as [1], and several as [N, 1] just as often as [N].
    while (shape.size() > parameter.listDepth && shape.back() == 1) shape.pop_back();
    if (shape.size() < parameter.listDepth) {
      shape.insert(shape.begin(), parameter.listDepth - shape.size(), 1);
    }
    const bool wantsStrings = parameter.leaf == "str" || parameter.leaf == "bytes";
    if (wantsStrings == input.datatype.has_value() || shape.size() != parameter.listDepth) {
      refuseForm(parameter, input);
    }
    // Each number becomes a Python object, so the lower limit of BYTES applies.
    countElements({{}, std::nullopt, shape}, "input " + base::inQuotes(input.name));
  }
  if (reserve) reserve((input.count() + listsIn(shape)) * kBytesPerObject);
  Value::Items items = input.datatype ? numbersOf(input, parameter) : stringsOf(input, parameter);
  auto next = items.begin();
  return nested(shape, 0, next);
}

Value toArgument(const Value& value, const Parameter& parameter) {
  if (parameter.tensors != Tensors::None) {
    refuseFor(parameter, "the request has " + valueText(value) + " there. Send it as an input");
  }
  if (parameter.leaf.empty()) return value;
  // One string will do for a list of them.
  Value wrapped = value;
  for (std::size_t i = 0; !value.isList() && i < parameter.listDepth; ++i) {
    wrapped = Value::list({wrapped});
  }
  return conformed(wrapped, parameter, parameter.listDepth);
}

TensorSpec specOf(const Parameter& parameter) {
  const std::string& leaf = parameter.leaf;
  TensorSpec spec{
      .name = parameter.name,
      .shape = {-1},
      .isOptional = parameter.hasDefault,
      .isKnown = !leaf.empty(),
      .isTensor = parameter.tensors == Tensors::One || parameter.tensors == Tensors::List};
  if (leaf == "int") spec.datatype = DType::Int64;
  if (leaf == "float") spec.datatype = DType::Float64;
  if (leaf == "bool") spec.datatype = DType::Bool;
  if (spec.isKnown)
    spec.shape = parameter.listDepth == 0 ? Shape{1} : Shape(parameter.listDepth, -1);
  return spec;
}

}  // namespace pyplex::server
