#include "server/inference/own_signature.h"

#include <pyplex/errors.h>
#include <pyplex/outputs.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

[[noreturn]] void refuseRagged() {
  throw ConversionError(
      "the model returned a list whose items differ in length, keys or type, which no output can "
      "hold. Pad them or return each as JSON text. For several outputs, return a dict or a tuple");
}

/// A dict's or a named tuple's names, or a plain tuple's positions, with their items.
Kwargs fieldsOf(const Value& record) {
  Kwargs fields;
  if (record.isDict()) {
    for (const auto& [key, item] : record.toDict()) {
      fields.emplace_back(key.isInt() ? std::to_string(key.toInt()) : key.toString(), item);
    }
    return fields;
  }
  const std::vector<std::string> names = record.fieldNames();
  for (std::size_t i = 0; i < record.size(); ++i) {
    fields.emplace_back(names.empty() ? std::to_string(i) : names[i], record[i]);
  }
  return fields;
}

/// A container like `record`, with these items.
Value withFields(const Value& record, Kwargs fields) {
  if (record.isDict()) return Value::dict({fields.begin(), fields.end()});
  if (!record.fieldNames().empty()) return Value::namedTuple(std::move(fields));
  Value::Items items;
  for (auto& [name, item] : fields) items.push_back(std::move(item));
  return Value::tuple(std::move(items));
}

bool isArray(const Value& list) {
  const Kwargs arrays = namedOutputs(list, {.tables = true});
  return arrays.size() == 1 && arrays[0].first == "output_0" && arrays[0].second.isList() &&
         &arrays[0].second.toList() == &list.toList();
}

Tensor stacked(const Value::Items& rows) {
  const Tensor first = rows[0].toTensor();
  Shape shape = first.shape();
  shape.insert(shape.begin(), std::ssize(rows));
  Tensor all = Tensor::empty(shape, first.dtype());
  auto* next = static_cast<char*>(all.data());
  for (const Value& row : rows) {
    const Tensor one = row.toTensor();
    if (one.shape() != first.shape() || one.dtype() != first.dtype()) refuseRagged();
    if (one.device().type != DeviceType::CPU) {
      throw ConversionError("the model returned a tensor on a GPU. Return its .cpu()");
    }
    const Tensor dense = one.contiguous();
    next = std::copy_n(static_cast<const char*>(dense.data()), dense.nbytes(), next);
  }
  return all;
}

Value byColumns(const Value& value);

/// `rows` are records of one kind.
Value transposed(const Value::Items& rows) {
  Kwargs fields = fieldsOf(rows[0]);
  std::vector<Value::Items> columns(fields.size());
  for (const Value& row : rows) {
    const Kwargs own = fieldsOf(row);
    if (own.size() != fields.size()) refuseRagged();
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const auto found = std::ranges::find(own, fields[i].first, &Kwargs::value_type::first);
      if (found == own.end()) refuseRagged();
      columns[i].push_back(found->second);
    }
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    fields[i].second = byColumns(Value::list(std::move(columns[i])));
  }
  return withFields(rows[0], std::move(fields));
}

Value byColumns(const Value& value) {
  if (value.isDict() || value.isTuple()) {
    Kwargs fields = fieldsOf(value);
    for (auto& [name, item] : fields) item = byColumns(item);
    return withFields(value, std::move(fields));
  }
  if (!value.isList() || value.size() == 0) return value;
  const bool hasNames = value[0].isTuple() && !value[0].fieldNames().empty();
  if (!hasNames && isArray(value)) return value;

  Value::Items rows = value.toList();
  for (Value& row : rows) row = byColumns(row);
  const auto isLikeFirst = [&](const Value& row) { return row.kind() == rows[0].kind(); };
  if (!std::ranges::all_of(rows, isLikeFirst)) refuseRagged();
  if (rows[0].isNone()) return {};
  if (rows[0].isTensor()) return stacked(rows);
  if (!rows[0].isDict() && !rows[0].isTuple()) refuseRagged();
  return transposed(rows);
}

bool hasNoElements(const Value& value) {
  return value.isList() && std::ranges::all_of(value.toList(), hasNoElements);
}

const std::string* textIn(const Value& value) {
  if (value.isList()) return value.size() == 0 ? nullptr : textIn(value.toList()[0]);
  return value.isString() ? &value.toString() : value.isBytes() ? &value.toBytes() : nullptr;
}

}  // namespace

OwnSignature::OwnSignature(const Signature& signature) : example_(signature.example) {
  using Kind = Signature::Kind;
  for (const Signature::Parameter& parameter : signature.parameters) {
    const bool isVariadic =
        parameter.kind == Kind::VarPositional || parameter.kind == Kind::VarKeyword;
    if (!isVariadic) names_.push_back(parameter.name);
    // The items of a list or a dict of tensors have names of their own.
    takesAnyName_ = takesAnyName_ || isVariadic || parameter.annotation.ends_with("Tensor]");
  }
  for (const Signature::Output& output : signature.outputs) {
    outputs_.push_back({output.name, output.dtype, output.shape});
  }
}

void OwnSignature::fillEmptyText(std::vector<NamedTensor>& inputs) const {
  for (const auto& [name, value] : example_) {
    const auto input = std::ranges::find(inputs, name, &NamedTensor::name);
    const std::string* text = textIn(value);
    if (input == inputs.end() || text == nullptr) continue;
    if (std::ranges::all_of(input->strings, &std::string::empty)) {
      std::ranges::fill(input->strings, *text);
    }
  }
}

void OwnSignature::checkNames(const std::vector<NamedTensor>& inputs) const {
  for (const NamedTensor& input : inputs) {
    if (takesAnyName_ || std::ranges::count(names_, input.name) > 0) continue;
    throw RequestError("input " + base::inQuotes(input.name) +
                       " is not one of the model's: " + base::listed(names_));
  }
}

Value OwnSignature::withStableNames(const Value& result) const {
  if (outputs_.empty()) return byColumns(result);
  // An empty list shows neither its items' keys nor their type, but the signature does.
  Value::Entries named;
  for (auto& [name, array] : namedOutputs(byColumns(result), {.tables = true})) {
    const std::size_t before = named.size();
    for (const TensorSpec& spec : outputs_) {
      const bool isWithin = spec.name == name || spec.name.starts_with(name + ".") ||
                            (name == "output_0" && result.isList());
      if (!isWithin || !hasNoElements(array)) continue;
      Shape shape;
      for (Value level = array;; level = level[0]) {
        shape.push_back(std::ssize(level.toList()));
        if (level.size() == 0) break;
      }
      shape.resize(std::max(shape.size(), spec.shape.size()));
      named.emplace_back(spec.name,
                         spec.datatype ? Value(Tensor::empty(shape, *spec.datatype)) : array);
    }
    if (named.size() == before) named.emplace_back(name, std::move(array));
  }
  return Value::dict(std::move(named));
}

void repeatSingleRows(Call& call, const Reserve& reserve) {
  std::size_t rows = 1;
  for (const Value& argument : call.args) {
    if (argument.isList()) rows = std::max(rows, argument.size());
  }
  for (Value& argument : call.args) {
    const std::string* text = textIn(argument);
    if (rows == 1 || text == nullptr || !argument.isList() || argument.size() != 1) continue;
    if (reserve) reserve(rows * (text->size() + kBytesPerObject));
    argument = Value::list(Value::Items(rows, argument[0]));
  }
}

}  // namespace pyplex::server
