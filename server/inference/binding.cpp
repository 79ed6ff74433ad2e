#include "server/inference/binding.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

using Parameter = Binder::Parameter;

void readAnnotation(std::string_view text, Parameter& parameter) {
  std::size_t depth = 0;
  for (; text.starts_with("list[") && text.ends_with(']'); ++depth) {
    text = text.substr(5, text.size() - 6);
  }
  if (text == "str" || text == "bytes" || text == "int" || text == "float" || text == "bool") {
    parameter.leaf = text;
    parameter.listDepth = depth;
  }
}

[[noreturn]] void refuseFor(const Parameter& parameter, const NamedTensor& input,
                            const std::string& fault) {
  std::string type = parameter.leaf;
  for (std::size_t i = 0; i < parameter.listDepth; ++i) type.insert(0, "list[").append("]");
  throw RequestError("the model takes " + base::inQuotes(parameter.name) + " as " + type +
                     ", but input " + base::inQuotes(input.name) + " " + fault);
}

Value::Items stringsOf(NamedTensor& input, const Parameter& parameter) {
  const bool isText = parameter.leaf != "bytes" &&
                      std::all_of(input.strings.begin(), input.strings.end(), base::isUtf8);
  if (!isText && parameter.leaf == "str") refuseFor(parameter, input, "is not UTF-8");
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

[[noreturn]] void refuseMissing(const std::string& name, const std::string& hint = {}) {
  throw RequestError("input " + base::inQuotes(name) + " is missing" + hint);
}

Value nested(const Shape& shape, std::size_t depth, Value::Items::iterator& next) {
  if (depth == shape.size()) return std::move(*next++);
  Value::Items items(static_cast<std::size_t>(shape[depth]));
  for (Value& item : items) item = nested(shape, depth + 1, next);
  return Value::list(std::move(items));
}

/// A tensor, or else Python's own lists and scalars: for BYTES, and where an annotation asks.
Value toArgument(NamedTensor& input, const Parameter& parameter, const Reserve& reserve) {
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
      refuseFor(
          parameter, input,
          std::string("is ").append(datatypeName(input.datatype)) + " " + shapeText(input.shape));
    }
    // Each number becomes a Python object, so the lower limit of BYTES applies.
    countElements({{}, std::nullopt, shape}, "input " + base::inQuotes(input.name));
  }
  if (reserve) reserve((input.count() + listsIn(shape)) * kBytesPerObject);
  Value::Items items = input.datatype ? numbersOf(input, parameter) : stringsOf(input, parameter);
  auto next = items.begin();
  return nested(shape, 0, next);
}

}  // namespace

Binder::Binder(const Signature& signature, std::vector<TensorSpec> specs)
    : specs_(std::move(specs)) {
  using Kind = Signature::Kind;
  for (const Signature::Parameter& declared : signature.parameters) {
    if (declared.kind == Kind::VarPositional) {
      takesMoreArgs_ = true;
    } else if (declared.kind == Kind::VarKeyword) {
      takesMoreKwargs_ = true;
    } else {
      parameters_.push_back({.name = declared.name,
                             .hasDefault = declared.hasDefault,
                             .takesPosition = declared.kind != Kind::KeywordOnly,
                             .takesKeyword = declared.kind != Kind::PositionalOnly});
      readAnnotation(declared.annotation, parameters_.back());
    }
  }
  specMatches_ = match(namesOf(specs_));
}

std::string Binder::parameterNames() const {
  return ". The model's inputs: " + base::listed(namesOf(parameters_));
}

std::vector<NamedTensor*> Binder::inSpecOrder(std::vector<NamedTensor>& inputs) const {
  std::vector<NamedTensor*> ordered(specs_.size());
  for (NamedTensor& input : inputs) {
    const TensorSpec* spec = findNamed(specs_, input.name);
    if (spec == nullptr) {
      throw RequestError("input " + base::inQuotes(input.name) +
                         " is not one of the model's: " + base::listed(namesOf(specs_)));
    }
    ordered[spec - specs_.data()] = &input;
  }
  for (std::size_t i = 0; i < ordered.size(); ++i) {
    const TensorSpec& spec = specs_[i];
    if (ordered[i] == nullptr) {
      if (!spec.isOptional) refuseMissing(spec.name);
    } else if (const std::string fault = spec.mismatch(*ordered[i]); !fault.empty()) {
      throw RequestError("input " + base::inQuotes(spec.name) + " " + fault);
    }
  }
  return ordered;
}

Binder::Matches Binder::match(const std::vector<std::string>& names) const {
  Matches matches;
  matches.inputs.resize(parameters_.size());
  std::vector<std::size_t> unmatched;
  for (std::size_t input = 0; input < names.size(); ++input) {
    const Parameter* found = findNamed(parameters_, names[input]);
    if (found == nullptr) {
      unmatched.push_back(input);
    } else {
      matches.inputs[found - parameters_.data()] = input;
    }
  }
  // The others fill the free parameters in order. But if some names did match, one that does not is
  // probably misspelt, so it gets no parameter that has a default.
  const bool usesNames = unmatched.size() < names.size();
  std::size_t next = 0;
  for (const std::size_t input : unmatched) {
    while (next < parameters_.size() &&
           (matches.inputs[next] || (usesNames && parameters_[next].hasDefault))) {
      ++next;
    }
    if (next < parameters_.size()) {
      matches.inputs[next] = input;
    } else if (takesMoreKwargs_ && (usesNames || !takesMoreArgs_)) {
      matches.moreKwargs.push_back(input);
    } else if (takesMoreArgs_) {
      matches.moreArgs.push_back(input);
    } else {
      throw RequestError("the model has no place for input " + base::inQuotes(names[input]) +
                         parameterNames());
    }
  }
  return matches;
}

Call Binder::place(const std::vector<NamedTensor*>& inputs, const Matches& matches,
                   const Reserve& reserve) const {
  Call call;
  // The first position that is left empty, after which nothing can go by position.
  const std::string* skipped = nullptr;
  const auto addByPosition = [&](NamedTensor& input, const Parameter& parameter) {
    if (skipped != nullptr) refuseMissing(*skipped);
    call.args.push_back(toArgument(input, parameter, reserve));
  };
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    const std::optional<std::size_t> index = matches.inputs[i];
    if (!index || inputs[*index] == nullptr) {
      const std::string& name = index ? specs_[*index].name : parameter.name;
      if (!parameter.hasDefault) refuseMissing(name, parameterNames());
      if (skipped == nullptr && parameter.takesPosition) skipped = &name;
    } else if (!parameter.takesKeyword || (parameter.takesPosition && skipped == nullptr)) {
      addByPosition(*inputs[*index], parameter);
    } else {
      call.kwargs.emplace_back(parameter.name, toArgument(*inputs[*index], parameter, reserve));
    }
  }
  for (const std::size_t index : matches.moreArgs) {
    if (inputs[index] != nullptr) {
      addByPosition(*inputs[index], {});
    } else if (skipped == nullptr) {
      skipped = &specs_[index].name;
    }
  }
  for (const std::size_t index : matches.moreKwargs) {
    if (NamedTensor* input = inputs[index]) {
      call.kwargs.emplace_back(input->name, toArgument(*input, {}, reserve));
    }
  }
  return call;
}

Call Binder::bind(std::vector<NamedTensor> inputs, const Reserve& reserve) const {
  if (!specs_.empty()) return place(inSpecOrder(inputs), specMatches_, reserve);
  std::vector<NamedTensor*> given;
  given.reserve(inputs.size());
  for (NamedTensor& input : inputs) given.push_back(&input);
  return place(given, match(namesOf(inputs)), reserve);
}

}  // namespace pyplex::server
