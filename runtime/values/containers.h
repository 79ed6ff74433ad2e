// Treating lists, tuples and dicts alike. A dict's items are its values.
#pragma once

#include <pyplex/value.h>

#include <cstddef>
#include <string>
#include <utility>

#include "runtime/values/tensor_layout.h"

namespace pyplex::detail {

inline const Value& itemAt(const Value& container, std::size_t index) {
  return container.isDict() ? container.toDict()[index].second : container.toList()[index];
}

/// A container of the same kind and with the same keys, whose item i is `makeItem(i)`.
template <typename MakeItem>
Value mapItems(const Value& container, const MakeItem& makeItem) {
  if (container.isDict()) {
    Value::Entries entries = container.toDict();
    for (std::size_t i = 0; i < entries.size(); ++i) entries[i].second = makeItem(i);
    return Value::dict(std::move(entries));
  }
  Kwargs fields;
  for (std::string& name : container.fieldNames()) {
    fields.emplace_back(std::move(name), makeItem(fields.size()));
  }
  if (!fields.empty()) return Value::namedTuple(std::move(fields));
  Value::Items items(container.size());
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = makeItem(i);
  return container.isList() ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

/// The value with copies of its CPU tensors, for a model that may write to them.
inline Value withOwnTensors(const Value& value) {
  if (value.isTensor()) {
    const Tensor tensor = value.toTensor();
    return isHostMemory(tensor.device()) ? tensor.clone() : tensor;
  }
  if (!value.isList() && !value.isTuple() && !value.isDict()) return value;
  return mapItems(value, [&](std::size_t i) { return withOwnTensors(itemAt(value, i)); });
}

}  // namespace pyplex::detail
