#include "server/models/binding.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "server/protocol/request.h"
#include "server/support/refusal.h"
#include "server/support/text.h"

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
  throw Refusal("the model takes " + inQuotes(parameter.name) + " as " + type + ", but input " +
                inQuotes(input.name) + " " + fault);
}

Value::Items stringsOf(NamedTensor& input, const Parameter& parameter) {
  const bool isText =
      parameter.leaf != "bytes" && std::all_of(input.strings.begin(), input.strings.end(), isUtf8);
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

template <typename Named>
std::vector<std::string> namesOf(const std::vector<Named>& all) {
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Named& one : all) names.push_back(one.name);
  return names;
}

[[noreturn]] void refuseMissing(const std::string& name, const std::string& hint = {}) {
  throw Refusal("input " + inQuotes(name) + " is missing" + hint);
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
    // The limit on strings is one on Python objects.
    countElements({{}, std::nullopt, shape}, "input " + inQuotes(input.name));
  }
  if (reserve) reserve((input.count() + listsIn(shape)) * kBytesPerObject);
  Value::Items items = input.datatype ? numbersOf(input, parameter) : stringsOf(input, parameter);
  auto next = items.begin();
  return nested(shape, 0, next);
}

}  // namespace

Binder::Binder(const Value& description, std::vector<TensorSpec> signature)
    : signature_(std::move(signature)) {
  for (const Value& fields : description.toList()) {
    const std::string kind = fields[3].toString();
    takesMoreArgs_ = takesMoreArgs_ || kind == "VAR_POSITIONAL";
    takesMoreKwargs_ = takesMoreKwargs_ || kind == "VAR_KEYWORD";
    if (kind.starts_with("VAR_")) continue;
    Parameter& parameter = parameters_.emplace_back();
    parameter.name = fields[0].toString();
    readAnnotation(fields[1].toString(), parameter);
    parameter.hasDefault = fields[2].toBool();
    parameter.takesPosition = kind != "KEYWORD_ONLY";
    parameter.takesKeyword = kind != "POSITIONAL_ONLY";
  }
  signatureMatches_ = match(namesOf(signature_));
}

std::string Binder::parameterNames() const {
  return ". The model's inputs: " + listed(namesOf(parameters_));
}

std::vector<NamedTensor*> Binder::inSignatureOrder(std::vector<NamedTensor>& inputs) const {
  std::vector<NamedTensor*> ordered(signature_.size());
  for (NamedTensor& input : inputs) {
    const auto isIt = [&](const TensorSpec& spec) { return spec.name == input.name; };
    const auto spec = std::find_if(signature_.begin(), signature_.end(), isIt);
    if (spec == signature_.end()) {
      throw Refusal("input " + inQuotes(input.name) +
                    " is not one of the model's: " + listed(namesOf(signature_)));
    }
    ordered[spec - signature_.begin()] = &input;
  }
  for (std::size_t i = 0; i < ordered.size(); ++i) {
    const TensorSpec& spec = signature_[i];
    if (ordered[i] == nullptr) {
      if (!spec.isOptional) refuseMissing(spec.name);
    } else if (const std::string fault = spec.mismatch(*ordered[i]); !fault.empty()) {
      throw Refusal("input " + inQuotes(spec.name) + " " + fault);
    }
  }
  return ordered;
}

Binder::Matches Binder::match(const std::vector<std::string>& names) const {
  Matches matches;
  matches.inputs.resize(parameters_.size());
  std::vector<std::size_t> unmatched;
  for (std::size_t input = 0; input < names.size(); ++input) {
    const auto found = std::find_if(parameters_.begin(), parameters_.end(),
                                    [&](const Parameter& one) { return one.name == names[input]; });
    if (found == parameters_.end()) {
      unmatched.push_back(input);
    } else {
      matches.inputs[found - parameters_.begin()] = input;
    }
  }
  // Among names that match, one that does not is likelier a slip than meant for the next option.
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
      throw Refusal("the model has no place for input " + inQuotes(names[input]) +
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
      const std::string& name = index ? signature_[*index].name : parameter.name;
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
      skipped = &signature_[index].name;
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
  if (!signature_.empty()) return place(inSignatureOrder(inputs), signatureMatches_, reserve);
  std::vector<NamedTensor*> given;
  given.reserve(inputs.size());
  for (NamedTensor& input : inputs) given.push_back(&input);
  return place(given, match(namesOf(inputs)), reserve);
}

}  // namespace pyplex::server
