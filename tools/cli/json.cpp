#include "tools/cli/json.h"

#include <nlohmann/json.hpp>

namespace pyplex::tools {
namespace {

using Json = nlohmann::ordered_json;

Json convert(const Value& value) {
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isFloat()) return value.toFloat();
  if (value.isString()) return value.toString();
  Json json = value.isDict() ? Json::object() : Json::array();
  if (value.isDict()) {
    for (const auto& [key, item] : value.toDict()) json[key.toString()] = convert(item);
  } else {
    for (const Value& item : value.toList()) json.push_back(convert(item));
  }
  return json;
}

Value convert(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    Value::Items items;
    for (const Json& item : json) items.push_back(convert(item));
    return Value::list(std::move(items));
  }
  Value::Entries entries;
  for (const auto& entry : json.items()) entries.emplace_back(entry.key(), convert(entry.value()));
  return Value::dict(std::move(entries));
}

}  // namespace

std::string toJson(const Value& value, JsonStyle style) {
  const int indent = style == JsonStyle::Indented ? 2 : -1;
  return convert(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

Value fromJson(const std::string& text) { return convert(Json::parse(text)); }

}  // namespace pyplex::tools
