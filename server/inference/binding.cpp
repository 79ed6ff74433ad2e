#include "server/inference/binding.h"

#include <algorithm>

#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

using Tensors = Parameter::Tensors;

[[noreturn]] void refuseMissing(const std::string& name, const std::string& hint = {}) {
  throw RequestError("input " + base::inQuotes(name) + " is missing" + hint);
}

[[noreturn]] void refuseRepeated(const std::string& name) {
  throw RequestError("the request has more than one value for " + base::inQuotes(name));
}

/// "b" if the input is "a.b" and the parameter is a list or a dict of tensors called "a".
std::optional<std::string_view> keyIn(const Parameter& parameter, std::string_view input) {
  const std::size_t length = parameter.name.size();
  if (!input.starts_with(parameter.name) || !input.substr(length).starts_with('.')) return {};
  const std::string_view key = input.substr(length + 1);
  const bool isItem = parameter.tensors == Tensors::List &&
                      indexInName(input.substr(length), ".") &&
                      key.find('.') == std::string_view::npos;
  return isItem || parameter.tensors == Tensors::Dict ? std::optional(key) : std::nullopt;
}

/// The argument that these inputs make, of which there is at least one.
Value gather(const std::vector<NamedTensor*>& inputs, const Parameter& parameter,
             const Reserve& reserve) {
  if (parameter.tensors == Tensors::Dict) {
    Value::Entries entries;
    std::vector<std::string_view> keys;
    for (NamedTensor* input : inputs) {
      const std::string_view key = keyIn(parameter, input->name).value_or(input->name);
      if (std::find(keys.begin(), keys.end(), key) != keys.end()) refuseRepeated(std::string(key));
      entries.emplace_back(keys.emplace_back(key), toArgument(*input, {}, reserve));
    }
    return Value::dict(std::move(entries));
  }
  if (inputs.size() == 1 && !keyIn(parameter, inputs[0]->name)) {
    return toArgument(*inputs[0], parameter, reserve);
  }
  Value::Items items(inputs.size());
  for (NamedTensor* input : inputs) {
    if (!keyIn(parameter, input->name)) refuseRepeated(parameter.name);
    const std::size_t index = *indexInName(input->name, ".");
    if (index >= items.size() || !items[index].isNone()) {
      throw RequestError("input " + base::inQuotes(input->name) + " is out of turn: number the " +
                         "items of a list from 0, with no gaps");
    }
    items[index] = toArgument(*input, {}, reserve);
  }
  return Value::list(std::move(items));
}

}  // namespace

/// Finds a place for each name. Each rule deals with the names that those before it have left.
class Binder::Matcher {
 public:
  Matcher(const Binder& binder, const std::vector<std::string>& names, const Values& values)
      : binder_(binder), parameters_(binder.parameters_), names_(names), values_(values) {
    matches_.inputs.resize(parameters_.size());
  }

  Matches run() && {
    byName();
    if (!left_.empty() && !intoDict() && !byIndex()) byOrder();
    return std::move(matches_);
  }

 private:
  bool isFree(std::size_t i) const {
    return matches_.inputs[i].empty() && (values_.empty() || !values_[i]);
  }

  bool isWanted(std::size_t i) const { return isFree(i) && !parameters_[i].hasDefault; }

  void byName() {
    for (std::size_t input = 0; input < names_.size(); ++input) {
      const auto found = std::find_if(parameters_.begin(), parameters_.end(), [&](const auto& one) {
        return one.name == names_[input] || keyIn(one, names_[input]);
      });
      (found == parameters_.end() ? left_ : matches_.inputs[found - parameters_.begin()])
          .push_back(input);
    }
  }

  /// If all that the model still needs is a dict of tensors, the names are its keys.
  bool intoDict() {
    std::optional<std::size_t> dict;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!isWanted(i)) continue;
      if (dict || parameters_[i].tensors != Tensors::Dict) return false;
      dict = i;
    }
    if (dict) matches_.inputs[*dict] = left_;
    return dict.has_value();
  }

  /// NAME__INDEX, if the indexes make a whole call. If not, they still give the order.
  bool byIndex() {
    const auto indexOf = [this](std::size_t input) { return indexInName(names_[input]); };
    if (!std::all_of(left_.begin(), left_.end(), indexOf)) return false;
    std::stable_sort(left_.begin(), left_.end(),
                     [&](std::size_t a, std::size_t b) { return indexOf(a) < indexOf(b); });
    const bool usesNames = left_.size() < names_.size();
    // The client may count from 1.
    if (!usesNames && indexOf(left_.front()) != 0 && (parameters_.empty() || isFree(0))) {
      return false;
    }
    const Matches before = matches_;
    bool fits = true;
    for (const std::size_t input : left_) {
      const std::size_t index = *indexOf(input);
      const bool mayBeKwarg = usesNames && binder_.takesMoreKwargs_;
      if (index < parameters_.size() && (mayBeKwarg ? isWanted(index) : isFree(index))) {
        matches_.inputs[index].push_back(input);
      } else if (binder_.takesMoreArgs_ && index == parameters_.size() + matches_.moreArgs.size()) {
        matches_.moreArgs.push_back(input);
      } else {
        fits = false;
      }
    }
    for (std::size_t i = 0; i < parameters_.size(); ++i) fits = fits && !isWanted(i);
    if (!fits) matches_ = before;
    return fits;
  }

  /// They fill the free parameters in order. But if some names did match, one that does not is
  /// probably misspelt, so it gets no parameter that has a default.
  void byOrder() {
    const bool usesNames = left_.size() < names_.size();
    std::size_t next = 0;
    for (const std::size_t input : left_) {
      while (next < parameters_.size() && !(usesNames ? isWanted(next) : isFree(next))) ++next;
      if (next < parameters_.size()) {
        matches_.inputs[next].push_back(input);
        matches_.byOrder.push_back(next);
      } else if (binder_.takesMoreKwargs_ && (usesNames || !binder_.takesMoreArgs_)) {
        matches_.moreKwargs.push_back(input);
      } else if (binder_.takesMoreArgs_) {
        matches_.moreArgs.push_back(input);
      } else {
        throw RequestError("the model has no place for input " + base::inQuotes(names_[input]) +
                           binder_.parameterNames());
      }
    }
  }

  const Binder& binder_;
  const std::vector<Parameter>& parameters_;
  const std::vector<std::string>& names_;
  const Values& values_;
  Matches matches_;
  std::vector<std::size_t> left_;
};

Binder::Binder(const Signature& signature, std::vector<TensorSpec> specs, bool isStrict)
    : specs_(std::move(specs)), isStrict_(isStrict) {
  for (const Signature::Parameter& declared : signature.parameters) {
    if (declared.kind == Signature::Kind::VarPositional) {
      takesMoreArgs_ = true;
    } else if (declared.kind == Signature::Kind::VarKeyword) {
      takesMoreKwargs_ = true;
    } else {
      parameters_.emplace_back(declared);
    }
  }
  specMatches_ = Matcher(*this, namesOf(specs_), {}).run();
}

std::string Binder::parameterNames() const {
  return ". The model's inputs: " + base::listed(namesOf(parameters_));
}

void Binder::warn(Call& call, const std::string& text) const {
  if (isStrict_) throw RequestError(text + ", which --strict-names forbids" + parameterNames());
  call.warning.append(call.warning.empty() ? "" : "; ").append(text);
}

Binder::Values Binder::matchValues(const Inputs& inputs, Call& call) const {
  if (inputs.values.empty() && inputs.parameters.empty()) return {};
  Values values(parameters_.size());
  const auto add = [&](const std::string& name, const Value& value, bool mayBeKwarg) {
    if (const Parameter* parameter = findNamed(parameters_, name)) {
      std::optional<Value>& place = values[parameter - parameters_.data()];
      if (place) refuseRepeated(name);
      place = toArgument(value, *parameter);
      return true;
    }
    if (!mayBeKwarg || !takesMoreKwargs_) return false;
    for (const auto& other : call.kwargs) {
      if (other.first == name) refuseRepeated(name);
    }
    call.kwargs.emplace_back(name, value);
    return true;
  };
  for (const auto& [name, value] : inputs.values) {
    if (add(name, value, true)) continue;
    throw RequestError("the model has no place for " + base::inQuotes(name) + parameterNames());
  }
  std::vector<std::string> unused;
  for (const auto& [name, value] : inputs.parameters) {
    if (!add(name, value, inputs.sendsParametersToKwargs)) {
      unused.push_back(name);
      continue;
    }
    const Parameter* parameter = findNamed(parameters_, name);
    call.runsAlone |= value.isList() || value.isDict() || (parameter && parameter->listDepth > 0);
  }
  if (!unused.empty()) warn(call, "the model has no parameter for " + base::listed(unused));
  return values;
}

std::vector<NamedTensor*> Binder::inSpecOrder(std::vector<NamedTensor>& inputs,
                                              const Values& values) const {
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
      const Parameter* own = values.empty() ? nullptr : findNamed(parameters_, spec.name);
      const bool hasValue = own != nullptr && values[own - parameters_.data()];
      // Only an annotation could check a value, and the declared type and shape would be skipped.
      if (hasValue && own->leaf.empty()) {
        throw RequestError(base::inQuotes(spec.name) + " is declared as an input. Send it as one");
      }
      if (!spec.isOptional && !hasValue) refuseMissing(spec.name);
    } else if (const std::string fault = spec.mismatch(*ordered[i]); !fault.empty()) {
      throw RequestError("input " + base::inQuotes(spec.name) + " " + fault);
    }
  }
  return ordered;
}

void Binder::checkOrder(const std::vector<std::string>& names, const Matches& matches,
                        Call& call) const {
  if (matches.byOrder.empty()) return;
  // One input for the one parameter that needs one cannot be in the wrong place.
  const bool isSure = matches.byOrder.size() == 1 && matches.moreArgs.empty() &&
                      matches.moreKwargs.empty() &&
                      (parameters_.size() == 1 || !parameters_[matches.byOrder[0]].hasDefault);
  if (isSure && !isStrict_) return;
  std::vector<std::string> from;
  std::vector<std::string> to;
  for (const std::size_t i : matches.byOrder) {
    from.push_back(names[matches.inputs[i][0]]);
    to.push_back(parameters_[i].name);
  }
  warn(call, "only the order binds " + base::listed(from) + " to " + base::listed(to));
}

void Binder::place(const std::vector<NamedTensor*>& inputs, const Matches& matches,
                   const Values& values, const Reserve& reserve, Call& call) const {
  // The first position that is left empty, after which nothing can go by position.
  const std::string* skipped = nullptr;
  const auto addByPosition = [&](Value argument) {
    if (skipped != nullptr) refuseMissing(*skipped);
    call.args.push_back(std::move(argument));
  };
  std::vector<NamedTensor*> given;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    given.clear();
    for (const std::size_t index : matches.inputs[i]) {
      if (inputs[index] != nullptr) given.push_back(inputs[index]);
    }
    const bool hasValue = !values.empty() && values[i];
    if (given.empty() && !hasValue) {
      const std::vector<std::size_t>& declared = matches.inputs[i];
      const std::string& name = declared.empty() ? parameter.name : specs_[declared[0]].name;
      if (!parameter.hasDefault) refuseMissing(name, parameterNames());
      if (skipped == nullptr && parameter.takesPosition) skipped = &name;
      continue;
    }
    if (hasValue && !given.empty()) refuseRepeated(parameter.name);
    Value argument = hasValue ? *values[i] : gather(given, parameter, reserve);
    if (!parameter.takesKeyword || (parameter.takesPosition && skipped == nullptr)) {
      addByPosition(std::move(argument));
    } else {
      call.kwargs.emplace_back(parameter.name, std::move(argument));
    }
  }
  for (const std::size_t index : matches.moreArgs) {
    if (inputs[index] != nullptr) {
      addByPosition(toArgument(*inputs[index], {}, reserve));
    } else if (skipped == nullptr) {
      skipped = &specs_[index].name;
    }
  }
  for (const std::size_t index : matches.moreKwargs) {
    if (NamedTensor* input = inputs[index]) {
      call.kwargs.emplace_back(input->name, toArgument(*input, {}, reserve));
    }
  }
}

Call Binder::bind(Inputs inputs, const Reserve& reserve) const {
  Call call;
  const Values values = matchValues(inputs, call);
  if (!specs_.empty()) {
    place(inSpecOrder(inputs.tensors, values), specMatches_, values, reserve, call);
    return call;
  }
  std::vector<NamedTensor*> given;
  given.reserve(inputs.tensors.size());
  for (NamedTensor& input : inputs.tensors) given.push_back(&input);
  const std::vector<std::string> names = namesOf(inputs.tensors);
  const Matches matches = Matcher(*this, names, values).run();
  checkOrder(names, matches, call);
  place(given, matches, values, reserve, call);
  return call;
}

std::vector<TensorSpec> Binder::describe(const std::vector<TensorSpec>& samples) const {
  if (!specs_.empty()) return specs_;
  const Matches matches = Matcher(*this, namesOf(samples), {}).run();
  std::vector<TensorSpec> specs;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!parameter.leaf.empty() || matches.inputs[i].empty()) {
      specs.push_back(specOf(parameter));
      continue;
    }
    for (const std::size_t index : matches.inputs[i]) {
      TensorSpec& spec = specs.emplace_back(samples[index]);
      spec.isOptional = parameter.hasDefault;
      if (parameter.tensors != Tensors::Dict && !keyIn(parameter, spec.name)) {
        spec.name = parameter.name;
      }
    }
  }
  for (const std::size_t index : matches.moreArgs) specs.push_back(samples[index]);
  for (const std::size_t index : matches.moreKwargs) specs.push_back(samples[index]);
  return specs;
}

}  // namespace pyplex::server
