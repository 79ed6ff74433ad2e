// c10::IValue to and from Value. Include <pyplex/torch.h>.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
#include <pyplex/errors.h>
#include <pyplex/torch/tensors.h>
#include <pyplex/value.h>

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace pyplex {

/// Containers get the element type that TorchScript would infer, or else Any, and bytes become a
/// string. Tensors keep their memory. Throws ConversionError.
inline c10::IValue toIValue(const Value& value);

namespace detail {

/// A c10::List can hold itself, and that must not overflow the stack.
inline constexpr int kDeepestIValue = 200;

inline Value fromIValueAt(const c10::IValue& value, int depth);

inline Value::Items fromIValuesAt(c10::ArrayRef<c10::IValue> values, int depth) {
  Value::Items items;
  items.reserve(values.size());
  for (const c10::IValue& value : values) items.push_back(fromIValueAt(value, depth));
  return items;
}

/// The fields of a named tuple, and null for a plain one.
inline std::shared_ptr<c10::FunctionSchema> fieldsOf(const c10::ivalue::Tuple& tuple) {
  // A plain tuple works out its type when first asked, and stores it without a lock. Threads often
  // pass the same tuple.
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  try {
    return tuple.type()->schema();
  } catch (const c10::Error&) {
    return nullptr;  // That fails for some tensors, such as an undefined one.
  }
}

inline Value fromTorchTuple(const c10::ivalue::Tuple& tuple, int depth) {
  Value::Items items = fromIValuesAt(tuple.elements(), depth);
  const auto schema = fieldsOf(tuple);
  if (!schema) return Value::tuple(std::move(items));
  Kwargs fields;
  for (const c10::Argument& field : schema->arguments()) {
    fields.emplace_back(field.name(), std::move(items.at(fields.size())));
  }
  return Value::namedTuple(std::move(fields));
}

inline Value fromIValueAt(const c10::IValue& value, int depth) {
  if (value.isTensor()) return value.toTensor().defined() ? fromTorch(value.toTensor()) : Value();
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice().str();
  if (depth == kDeepestIValue) {
    throw ConversionError("an IValue holds itself, or is nested more than " +
                          std::to_string(kDeepestIValue) + " deep");
  }
  if (value.isList()) return Value::list(fromIValuesAt(value.toListRef(), depth + 1));
  if (value.isTuple()) return fromTorchTuple(value.toTupleRef(), depth + 1);
  if (value.isGenericDict()) {
    Value::Entries entries;
    for (const auto& entry : value.toGenericDict()) {
      entries.emplace_back(fromIValueAt(entry.key(), depth + 1),
                           fromIValueAt(entry.value(), depth + 1));
    }
    return Value::dict(std::move(entries));
  }
  throw ConversionError("an IValue of the kind " + value.tagKind() +
                        " cannot cross to Python. These can: None, bool, int, double, string, "
                        "device, tensor, list, tuple and dict");
}

/// IValue::type() would give each tensor a type of its own, by its shape.
inline c10::TypePtr scriptTypeOf(const c10::IValue& value) {
  if (value.isTensor()) return c10::TensorType::get();
  if (!value.isTuple() || fieldsOf(value.toTupleRef())) return value.type();
  std::vector<c10::TypePtr> types;
  for (const c10::IValue& item : value.toTupleRef().elements()) types.push_back(scriptTypeOf(item));
  return c10::TupleType::create(std::move(types));
}

inline c10::TypePtr commonScriptType(const std::vector<c10::IValue>& values, c10::TypePtr ifEmpty) {
  c10::TypePtr common = values.empty() ? std::move(ifEmpty) : scriptTypeOf(values.front());
  for (std::size_t i = 1; i < values.size(); ++i) {
    const c10::TypePtr type = scriptTypeOf(values[i]);
    if (*type == *common) continue;
    const auto unified = c10::unifyTypes(common, type);
    if (!unified) return c10::AnyType::get();
    common = *unified;
  }
  return common;
}

inline std::vector<c10::IValue> toIValueVector(const Value::Items& items) {
  std::vector<c10::IValue> values;
  values.reserve(items.size());
  for (const Value& item : items) values.push_back(toIValue(item));
  return values;
}

inline c10::IValue toTorchList(const Value& list) {
  std::vector<c10::IValue> items = toIValueVector(list.toList());
  c10::impl::GenericList result(commonScriptType(items, c10::TensorType::get()));
  result.reserve(items.size());
  for (c10::IValue& item : items) result.push_back(std::move(item));
  return result;
}

inline c10::IValue toTorchTuple(const Value& tuple) {
  std::vector<c10::IValue> items = toIValueVector(tuple.toList());
  const std::vector<std::string> names = tuple.fieldNames();
  if (names.empty()) return c10::ivalue::Tuple::create(std::move(items));
  std::vector<c10::TypePtr> types;
  for (const c10::IValue& item : items) {
    // libtorch refuses a field whose type holds Any, so such a tuple loses its names.
    if (c10::containsAnyType(types.emplace_back(scriptTypeOf(item)))) {
      return c10::ivalue::Tuple::create(std::move(items));
    }
  }
  c10::TypePtr type = c10::TupleType::createNamed(c10::QualifiedName("NamedTuple"), names, types);
  return c10::ivalue::Tuple::createNamed(std::move(items), std::move(type));
}

inline c10::IValue toTorchDict(const Value& dict) {
  std::vector<c10::IValue> keys;
  std::vector<c10::IValue> values;
  for (const auto& [key, value] : dict.toDict()) {
    if (key.isNone() || key.isTuple() || key.isList() || key.isDict()) {
      throw ConversionError("a dict with a key of the kind " + std::string(kindName(key.kind())) +
                            " cannot become an IValue: keys must be strings, numbers or tensors");
    }
    keys.push_back(toIValue(key));
    values.push_back(toIValue(value));
  }
  c10::TypePtr keyType = commonScriptType(keys, c10::StringType::get());
  // Keys that are ints and floats unify to Scalar, which a dict's type does not allow.
  if (keyType->kind() == c10::TypeKind::NumberType) keyType = c10::AnyType::get();
  c10::impl::GenericDict result(keyType, commonScriptType(values, c10::TensorType::get()));
  result.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    result.insert_or_assign(std::move(keys[i]), std::move(values[i]));
  }
  return result;
}

}  // namespace detail

inline c10::IValue toIValue(const Value& value) {
  if (value.isTensor()) return toTorch(value.toTensor());
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isFloat()) return value.toFloat();
  if (value.isString()) return value.toString();
  if (value.isBytes()) return value.toBytes();
  if (value.isList()) return detail::toTorchList(value);
  if (value.isTuple()) return detail::toTorchTuple(value);
  if (value.isDict()) return detail::toTorchDict(value);
  throw ConversionError("an Obj cannot become an IValue: call toValue() on it first");
}

/// Tensors keep their memory. An undefined tensor becomes None, and a device its name, which torch
/// accepts wherever it takes one. Throws ConversionError for objects, futures and the like.
inline Value fromIValue(const c10::IValue& value) { return detail::fromIValueAt(value, 0); }

/// A call's positional arguments.
inline Args toArgs(c10::ArrayRef<c10::IValue> values) { return detail::fromIValuesAt(values, 0); }

/// A call's keyword arguments.
inline Kwargs toKwargs(const std::unordered_map<std::string, c10::IValue>& values) {
  Kwargs kwargs;
  kwargs.reserve(values.size());
  for (const auto& [name, value] : values) kwargs.emplace_back(name, fromIValue(value));
  return kwargs;
}

}  // namespace pyplex
