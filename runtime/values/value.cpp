#include <pyplex/errors.h>
#include <pyplex/value.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "runtime/values/access.h"
#include "runtime/values/tensor_layout.h"

namespace pyplex {

struct Value::Contents {
  Kind kind = Kind::None;
  std::string text{};
  Items items{};
  std::vector<std::string> fieldNames{};
  Entries entries{};

  static Value wrap(Contents contents) {
    Value value;
    value.data_ = std::make_shared<const Contents>(std::move(contents));
    return value;
  }

  const Value* find(std::string_view key) const {
    // The last one wins, as it does when Python builds a dict.
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
      if (entry->first.isString() && entry->first.toString() == key) return &entry->second;
    }
    const auto name = std::find(fieldNames.begin(), fieldNames.end(), key);
    if (name == fieldNames.end()) return nullptr;
    return &items[static_cast<std::size_t>(name - fieldNames.begin())];
  }
};

namespace {

[[noreturn]] void throwWrongKind(Value::Kind wanted, Value::Kind found) {
  throw ConversionError("expected a value of kind " + std::string(kindName(wanted)) + ", and got " +
                        std::string(kindName(found)));
}

bool sameTensors(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() || a.device() != b.device()) return false;
  if (a.numel() == 0 || (a.data() == b.data() && a.strides() == b.strides())) return true;
  // Memory that we cannot read is equal only to itself.
  if (!detail::isHostMemory(a.device())) return false;
  return std::memcmp(a.contiguous().data(), b.contiguous().data(), a.nbytes()) == 0;
}

}  // namespace

Value::Value(std::string text) : Value(Contents::wrap({Kind::String, std::move(text)})) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(const char* text) : Value(text != nullptr ? Value(std::string(text)) : Value()) {}
Value::Value(Tensor tensor) noexcept : data_(std::move(tensor)) {}

Value::Value(const Obj& object) : data_(detail::Access::ref(object)) {
  if (!object) throw InvalidArgument("an Obj that refers to nothing cannot be passed");
}

Value Value::bytes(std::string data) { return Contents::wrap({Kind::Bytes, std::move(data)}); }
Value Value::list(Items items) { return Contents::wrap({Kind::List, {}, std::move(items)}); }
Value Value::tuple(Items items) { return Contents::wrap({Kind::Tuple, {}, std::move(items)}); }

Value Value::dict(Entries entries) {
  return Contents::wrap({Kind::Dict, {}, {}, {}, std::move(entries)});
}

Value Value::namedTuple(Kwargs fields) {
  Contents contents{Kind::Tuple};
  for (auto& field : fields) {
    contents.fieldNames.push_back(std::move(field.first));
    contents.items.push_back(std::move(field.second));
  }
  return Contents::wrap(std::move(contents));
}

std::int64_t Value::checkedInt(std::uint64_t number) {
  if (number > std::numeric_limits<std::int64_t>::max()) {
    throw ConversionError(std::to_string(number) + " does not fit in a signed 64-bit int");
  }
  return static_cast<std::int64_t>(number);
}

Value::Kind Value::kind() const noexcept {
  // A Value that was moved from keeps its alternative, with a null pointer in it.
  if (const auto* held = std::get_if<std::shared_ptr<const Contents>>(&data_)) {
    return *held ? (*held)->kind : Kind::None;
  }
  if (const auto* held = std::get_if<std::shared_ptr<detail::ObjectRef>>(&data_)) {
    return *held ? Kind::Object : Kind::None;
  }
  constexpr std::array kKinds{Kind::None, Kind::Bool, Kind::Int, Kind::Float, Kind::Tensor};
  return kKinds[data_.index()];
}

const Value::Contents& Value::contents(Kind wanted) const {
  if (kind() != wanted) throwWrongKind(wanted, kind());
  return *std::get<std::shared_ptr<const Contents>>(data_);
}

bool Value::toBool() const {
  if (!isBool()) throwWrongKind(Kind::Bool, kind());
  return std::get<bool>(data_);
}

std::int64_t Value::toInt() const {
  if (!isInt()) throwWrongKind(Kind::Int, kind());
  return std::get<std::int64_t>(data_);
}

double Value::toFloat() const {
  if (isInt()) return static_cast<double>(toInt());
  if (!isFloat()) throwWrongKind(Kind::Float, kind());
  return std::get<double>(data_);
}

Tensor Value::toTensor() const {
  if (!isTensor()) throwWrongKind(Kind::Tensor, kind());
  return std::get<Tensor>(data_);
}

Obj Value::toObj() const {
  if (!isObject()) throwWrongKind(Kind::Object, kind());
  return detail::Access::makeObj(detail::Access::ref(*this));
}

const std::string& Value::toString() const& { return contents(Kind::String).text; }
const std::string& Value::toBytes() const& { return contents(Kind::Bytes).text; }
const Value::Entries& Value::toDict() const& { return contents(Kind::Dict).entries; }

const Value::Items& Value::toList() const& {
  return contents(isTuple() ? Kind::Tuple : Kind::List).items;
}

std::vector<std::string> Value::fieldNames() const {
  return isTuple() ? contents(Kind::Tuple).fieldNames : std::vector<std::string>();
}

std::size_t Value::size() const { return isDict() ? toDict().size() : toList().size(); }

Value Value::operator[](std::size_t index) const {
  const Items& items = toList();
  if (index >= items.size()) {
    throw ConversionError("there is no item " + std::to_string(index) + " in a " +
                          std::string(kindName(kind())) + " of " + std::to_string(items.size()));
  }
  return items[index];
}

Value Value::operator[](std::string_view key) const {
  if (const Value* found = contents(isTuple() ? Kind::Tuple : Kind::Dict).find(key)) return *found;
  throw ConversionError("there is no '" + std::string(key) + "' in the " +
                        std::string(kindName(kind())));
}

bool Value::contains(std::string_view key) const {
  return (isDict() || isTuple()) && contents(kind()).find(key) != nullptr;
}

bool Value::equals(const Value& other) const {
  if (kind() != other.kind()) return false;
  switch (kind()) {
    case Kind::None:
      return true;
    case Kind::Bool:
      return toBool() == other.toBool();
    case Kind::Int:
      return toInt() == other.toInt();
    case Kind::Float:
      return toFloat() == other.toFloat();
    case Kind::Tensor:
      return sameTensors(toTensor(), other.toTensor());
    case Kind::Object:
      return detail::Access::ref(*this) == detail::Access::ref(other);
    default:
      const Contents& a = contents(kind());
      const Contents& b = other.contents(kind());
      return a.text == b.text && a.items == b.items && a.fieldNames == b.fieldNames &&
             a.entries == b.entries;
  }
}

std::string_view kindName(Value::Kind kind) {
  constexpr std::array kNames{"none",   "bool", "int",   "float", "string", "bytes",
                              "tensor", "list", "tuple", "dict",  "object"};
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace pyplex
