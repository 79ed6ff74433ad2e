#include "server/models/binding.h"

#include <algorithm>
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

Value::Items numbersOf(const NamedTensor& input) {
  Value::Items items;
  withElementType(*input.datatype, [&]<typename T>(T) {
    const auto* elements = static_cast<const T*>(input.tensor.data());
    for (std::size_t i = 0; i < input.count(); ++i) {
      if constexpr (std::is_same_v<T, std::uint64_t>) {
        if (elements[i] > INT64_MAX) throw Refusal(inQuotes(input.name) + " is beyond INT64");
      }
      if constexpr (std::is_arithmetic_v<T>) {
        items.emplace_back(elements[i]);
      } else {
        items.emplace_back(static_cast<float>(elements[i]));
      }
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

/// A tensor, or else Python's own lists and scalars: for BYTES, and where an annotation asks.
Value toArgument(NamedTensor& input, const Parameter& parameter = {}) {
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
  Value::Items items = input.datatype ? numbersOf(input) : stringsOf(input, parameter);
  auto next = items.begin();
  return nested(shape, 0, next);
}

}  // namespace

struct Binder::Matches {
  /// For each parameter, or null.
  std::vector<NamedTensor*> inputs;
  std::vector<NamedTensor*> moreArgs{};
  std::vector<NamedTensor*> moreKwargs{};
};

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
}

std::string Binder::parameterNames() const {
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters_) names.push_back(parameter.name);
  return ". The model's inputs: " + listed(names);
}

std::vector<NamedTensor> Binder::inSignatureOrder(std::vector<NamedTensor> inputs) const {
  for (const NamedTensor& input : inputs) {
    const auto isIt = [&](const TensorSpec& spec) { return spec.name == input.name; };
    if (std::any_of(signature_.begin(), signature_.end(), isIt)) continue;
    std::vector<std::string> names;
    for (const TensorSpec& spec : signature_) names.push_back(spec.name);
    throw Refusal("input " + inQuotes(input.name) + " is not one of the model's: " + listed(names));
  }
  std::vector<NamedTensor> ordered;
  for (const TensorSpec& spec : signature_) {
    const auto found = std::find_if(inputs.begin(), inputs.end(), [&](const NamedTensor& input) {
      return input.name == spec.name;
    });
    if (found == inputs.end()) {
      if (spec.isOptional) continue;
      throw Refusal("input " + inQuotes(spec.name) + " is missing");
    }
    if (const std::string fault = spec.mismatch(*found); !fault.empty()) {
      throw Refusal("input " + inQuotes(spec.name) + " " + fault);
    }
    ordered.push_back(std::move(*found));
    inputs.erase(found);
  }
  return ordered;
}

Binder::Matches Binder::match(std::vector<NamedTensor>& inputs) const {
  Matches matches{std::vector<NamedTensor*>(parameters_.size())};
  std::vector<NamedTensor*> unmatched;
  for (NamedTensor& input : inputs) {
    const auto found = std::find_if(parameters_.begin(), parameters_.end(),
                                    [&](const Parameter& one) { return one.name == input.name; });
    if (found == parameters_.end()) {
      unmatched.push_back(&input);
    } else {
      matches.inputs[found - parameters_.begin()] = &input;
    }
  }
  // Among names that match, one that does not is likelier a slip than meant for the next option.
  const bool usesNames = unmatched.size() < inputs.size();
  std::size_t next = 0;
  for (NamedTensor* input : unmatched) {
    while (next < parameters_.size() &&
           (matches.inputs[next] != nullptr || (usesNames && parameters_[next].hasDefault))) {
      ++next;
    }
    if (next < parameters_.size()) {
      matches.inputs[next] = input;
    } else if (takesMoreKwargs_ && (usesNames || !takesMoreArgs_)) {
      matches.moreKwargs.push_back(input);
    } else if (takesMoreArgs_) {
      matches.moreArgs.push_back(input);
    } else {
      throw Refusal("the model has no place for input " + inQuotes(input->name) + parameterNames());
    }
  }
  return matches;
}

Call Binder::bind(std::vector<NamedTensor> inputs) const {
  if (!signature_.empty()) inputs = inSignatureOrder(std::move(inputs));
  const Matches matches = match(inputs);
  Call call;
  const Parameter* skipped = nullptr;
  const auto needPosition = [&] {
    if (skipped != nullptr) throw Refusal("input " + inQuotes(skipped->name) + " is missing");
  };
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (matches.inputs[i] == nullptr) {
      if (!parameter.hasDefault) {
        throw Refusal("input " + inQuotes(parameter.name) + " is missing" + parameterNames());
      }
      if (skipped == nullptr && parameter.takesPosition) skipped = &parameter;
    } else if (!parameter.takesKeyword || (parameter.takesPosition && skipped == nullptr)) {
      needPosition();
      call.args.push_back(toArgument(*matches.inputs[i], parameter));
    } else {
      call.kwargs.emplace_back(parameter.name, toArgument(*matches.inputs[i], parameter));
    }
  }
  for (NamedTensor* input : matches.moreArgs) {
    needPosition();
    call.args.push_back(toArgument(*input));
  }
  for (NamedTensor* input : matches.moreKwargs) {
    call.kwargs.emplace_back(input->name, toArgument(*input));
  }
  return call;
}

}  // namespace pyplex::server
