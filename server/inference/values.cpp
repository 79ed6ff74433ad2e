#include "server/inference/values.h"

#include "base/text.h"
#include "server/errors.h"
#include "server/inference/named_tensor.h"
#include "server/json/base64.h"
#include "server/json/writer.h"

namespace pyplex::server {

Value ValueReader::read(Json json) {
  if (++count_ > kMaxStrings) {
    throw RequestError("the request has more than " + std::to_string(kMaxStrings) +
                       " values outside its tensors");
  }
  if (const auto text = json.asString()) return *text;
  if (const auto flag = json.asBool()) return *flag;
  if (const auto whole = json.asInt(); whole && !json.isFloat()) return *whole;
  if (const auto number = json.asDouble()) return *number;
  if (json.isNull()) return {};
  if (json.isArray()) {
    Value::Items items;
    for (const Json item : json) items.push_back(read(item));
    return Value::list(std::move(items));
  }
  if (auto decoded = readBase64Object(json)) return Value::bytes(std::move(*decoded));
  Value::Entries entries;
  for (const auto& [key, item] : json.toMembers("an object", Json::Nulls::Kept)) {
    entries.emplace_back(key, read(item));
  }
  return Value::dict(std::move(entries));
}

std::size_t ValueReader::bytes() const noexcept { return count_ * kBytesPerObject; }

std::optional<std::string> readBase64Object(Json json) {
  if (!json.isObject()) return std::nullopt;
  const Json::Members members = json.toMembers("an object", Json::Nulls::Kept);
  if (members.size() != 1 || members[0].first != "b64") return std::nullopt;
  return fromBase64(members[0].second.toString("\"b64\""), "the value of \"b64\"");
}

std::string valueText(const Value& value) {
  if (value.isString()) return "the string " + base::inQuotes(value.toString());
  if (value.isBool()) return value.toBool() ? "true" : "false";
  if (value.isInt()) return std::to_string(value.toInt());
  if (value.isFloat()) return JsonWriter().number(value.toFloat()).take();
  return value.isNone() ? "null" : value.isBytes() ? "bytes" : value.isList() ? "a list" : "a dict";
}

}  // namespace pyplex::server
