#include "server/inference/outputs.h"

#include <pyplex/errors.h>
#include <pyplex/outputs.h>

#include <algorithm>

#include "base/text.h"

namespace pyplex::server {
namespace {

/// Collects the scalars of rectangular lists in row-major order, and their shape.
void flatten(const Value& value, std::size_t depth, Shape& shape,
             std::vector<const Value*>& scalars) {
  if (!value.isList() && !value.isTuple()) return scalars.push_back(&value);
  if (depth == shape.size()) shape.push_back(static_cast<std::int64_t>(value.size()));
  for (const Value& item : value.toList()) flatten(item, depth + 1, shape, scalars);
}

void readScalars(const Value& array, NamedTensor& output) {
  std::vector<const Value*> scalars;
  flatten(array, 0, output.shape, scalars);
  const auto fill = [&]<typename T>(T (Value::*read)() const) {
    output.datatype = dtypeOf<T>();
    output.tensor = Tensor::empty(output.shape, dtypeOf<T>());
    std::transform(scalars.begin(), scalars.end(), output.tensor.data<T>(),
                   [read](const Value* scalar) { return (scalar->*read)(); });
  };
  if (scalars.empty() || scalars[0]->isString() || scalars[0]->isBytes()) {
    for (const Value* text : scalars) {
      output.strings.push_back(text->isString() ? text->toString() : text->toBytes());
    }
  } else if (scalars[0]->isBool()) {
    fill(&Value::toBool);
  } else if (std::all_of(scalars.begin(), scalars.end(), std::mem_fn(&Value::isInt))) {
    fill(&Value::toInt);
  } else {
    fill(&Value::toFloat);
  }
}

void readTensor(const Tensor& tensor, NamedTensor& output) {
  if (datatypeName(tensor.dtype()).empty()) {
    throw ConversionError("output " + base::inQuotes(output.name) + " is " +
                          std::string(dtypeName(tensor.dtype())) + ", which the protocol lacks");
  }
  if (tensor.device().type != DeviceType::CPU && tensor.device().type != DeviceType::CUDAHost) {
    throw ConversionError("output " + base::inQuotes(output.name) +
                          " is on a GPU. Return its .cpu()");
  }
  output.datatype = tensor.dtype();
  output.shape = tensor.shape();
  output.tensor = tensor.contiguous();
}

}  // namespace

Value selectOutputs(const Value& result, const std::vector<TensorSpec>& specs) {
  const Kwargs arrays = namedOutputs(result, {.tables = true});
  if (specs.empty()) return Value::dict({arrays.begin(), arrays.end()});
  const auto named = [&](const std::string& name) {
    return std::find_if(arrays.begin(), arrays.end(), [&](auto& one) { return one.first == name; });
  };
  Value::Entries selected;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    auto found = named(specs[i].name);
    if (found == arrays.end()) {
      found = named("output_" + std::to_string(indexInName(specs[i].name).value_or(i)));
    }
    if (found != arrays.end()) {
      selected.emplace_back(specs[i].name, found->second);
    } else if (!specs[i].isOptional) {
      std::vector<std::string> names;
      for (const auto& [name, array] : arrays) names.push_back(name);
      throw ConversionError("the model's signature has the output " +
                            base::inQuotes(specs[i].name) + ", but it returned " +
                            base::listed(names));
    }
  }
  return Value::dict(std::move(selected));
}

Outputs toOutputs(const Value& selected, const std::vector<TensorSpec>& specs) {
  Outputs outputs;
  for (const auto& [name, array] : selected.toDict()) {
    NamedTensor& output = outputs.emplace_back(NamedTensor{name.toString()});
    array.isTensor() ? readTensor(array.toTensor(), output) : readScalars(array, output);
    const TensorSpec* spec = findNamed(specs, output.name);
    if (spec == nullptr) continue;
    if (!output.datatype && output.count() == 0 && spec->datatype) {
      // An empty list has no type of its own.
      readTensor(Tensor::empty(output.shape, *spec->datatype), output);
    }
    if (const std::string fault = spec->mismatch(output); !fault.empty()) {
      throw ConversionError("output " + base::inQuotes(output.name) + " " + fault);
    }
  }
  return outputs;
}

}  // namespace pyplex::server
