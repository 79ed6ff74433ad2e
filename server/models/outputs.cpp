#include "server/models/outputs.h"

#include <pyplex/errors.h>

#include <algorithm>

#include "server/support/text.h"

namespace pyplex::server {
namespace {

constexpr std::string_view kUnnamed = "output_";

bool isScalar(const Value& value) {
  return value.isBool() || value.isInt() || value.isFloat() || value.isString() || value.isBytes();
}

/// Collects the scalars of nested lists. Returns false unless they have exactly this shape.
bool flatten(const Value& value, const Shape& shape, std::size_t depth,
             std::vector<const Value*>& scalars) {
  if (depth == shape.size()) {
    scalars.push_back(&value);
    return isScalar(value);
  }
  if (!value.isList() && !(depth > 0 && value.isTuple())) return false;
  const Value::Items& items = value.toList();
  return static_cast<std::int64_t>(items.size()) == shape[depth] &&
         std::all_of(items.begin(), items.end(),
                     [&](const Value& item) { return flatten(item, shape, depth + 1, scalars); });
}

/// Fills in `output` if the value is a scalar, or lists of one kind of scalar that have a shape.
bool readScalars(const Value& value, NamedTensor& output) {
  for (const Value* first = &value; first->isList() || (first != &value && first->isTuple());) {
    output.shape.push_back(static_cast<std::int64_t>(first->size()));
    if (first->size() == 0) break;
    first = &first->toList()[0];
  }
  std::vector<const Value*> scalars;
  if (!flatten(value, output.shape, 0, scalars)) return false;

  const auto all = [&](auto test) { return std::all_of(scalars.begin(), scalars.end(), test); };
  const auto fill = [&]<typename T>(T (Value::*read)() const) {
    output.datatype = dtypeOf<T>();
    output.tensor = Tensor::empty(output.shape, dtypeOf<T>());
    std::transform(scalars.begin(), scalars.end(), output.tensor.data<T>(),
                   [read](const Value* scalar) { return (scalar->*read)(); });
    return true;
  };
  if (all([](const Value* v) { return v->isString() || v->isBytes(); })) {
    for (const Value* v : scalars)
      output.strings.push_back(v->isString() ? v->toString() : v->toBytes());
    return true;
  }
  if (all([](const Value* v) { return v->isBool(); })) return fill(&Value::toBool);
  if (all([](const Value* v) { return v->isInt(); })) return fill(&Value::toInt);
  return all([](const Value* v) { return v->isInt() || v->isFloat(); }) && fill(&Value::toFloat);
}

void readTensor(const Tensor& tensor, NamedTensor& output) {
  if (datatypeName(tensor.dtype()).empty()) {
    throw ConversionError("output " + inQuotes(output.name) + " is " +
                          std::string(dtypeName(tensor.dtype())) + ", which the protocol lacks");
  }
  if (tensor.device().type != DeviceType::CPU && tensor.device().type != DeviceType::CUDAHost) {
    throw ConversionError("output " + inQuotes(output.name) + " is on a GPU. Return its .cpu()");
  }
  output.datatype = tensor.dtype();
  output.shape = tensor.shape();
  output.tensor = tensor.contiguous();
}

/// Turns a list of dicts that have the same keys into a dict of lists. Else it returns None.
Value asColumns(const Value& rows) {
  if (!rows.isList() || rows.size() == 0 || !rows[0].isDict()) return {};
  Value::Entries columns = rows[0].toDict();
  for (auto& [key, column] : columns) {
    Value::Items items;
    for (const Value& row : rows.toList()) {
      if (!key.isString() || !row.isDict() || row.size() != columns.size() ||
          !row.contains(key.toString())) {
        return {};
      }
      items.push_back(row[key.toString()]);
    }
    column = Value::list(std::move(items));
  }
  return Value::dict(std::move(columns));
}

void collect(const Value& value, const std::string& path, Outputs& outputs) {
  if (value.isNone()) return;
  NamedTensor output{path.empty() ? std::string(kUnnamed) + "0" : path};
  if (value.isTensor()) readTensor(value.toTensor(), output);
  if (value.isTensor() || readScalars(value, output)) return outputs.push_back(std::move(output));

  const std::string prefix = path.empty() ? "" : path + ".";
  if (value.isDict()) {
    for (const auto& [key, item] : value.toDict()) {
      if (!key.isString() && !key.isInt()) {
        throw ConversionError("the model returned a dict with a key that is no str and no int");
      }
      collect(item, prefix + (key.isInt() ? std::to_string(key.toInt()) : key.toString()), outputs);
    }
  } else if (const Value columns = asColumns(value); !columns.isNone()) {
    collect(columns, path, outputs);
  } else {
    const std::vector<std::string> fields = value.fieldNames();
    const std::string stem = path.empty() ? std::string(kUnnamed) : prefix;
    for (std::size_t i = 0; i < value.size(); ++i) {
      collect(value[i], fields.empty() ? stem + std::to_string(i) : prefix + fields[i], outputs);
    }
  }
}

Outputs applySignature(const Outputs& outputs, const std::vector<TensorSpec>& signature) {
  Outputs chosen;
  for (std::size_t i = 0; i < signature.size(); ++i) {
    const TensorSpec& spec = signature[i];
    const auto named = [&](const std::string& name) {
      return std::find_if(outputs.begin(), outputs.end(),
                          [&](const NamedTensor& output) { return output.name == name; });
    };
    auto found = named(spec.name);
    if (found == outputs.end()) found = named(std::string(kUnnamed) + std::to_string(i));
    if (found == outputs.end()) {
      if (spec.isOptional) continue;
      std::vector<std::string> names;
      for (const NamedTensor& output : outputs) names.push_back(output.name);
      throw ConversionError("the model's signature has the output " + inQuotes(spec.name) +
                            ", but it returned " + listed(names));
    }
    NamedTensor& output = chosen.emplace_back(*found);
    output.name = spec.name;
    if (!output.datatype && output.count() == 0 && spec.datatype) {
      // An empty list has no type of its own.
      readTensor(Tensor::empty(output.shape, *spec.datatype), output);
    }
    if (const std::string fault = spec.mismatch(output); !fault.empty()) {
      throw ConversionError("output " + inQuotes(spec.name) + " " + fault);
    }
  }
  return chosen;
}

}  // namespace

Outputs toOutputs(const Value& result, const std::vector<TensorSpec>& signature) {
  Outputs outputs;
  collect(result, {}, outputs);
  if (signature.empty()) return outputs;
  return applySignature(outputs, signature);
}

}  // namespace pyplex::server
