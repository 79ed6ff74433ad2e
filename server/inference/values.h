// JSON as Python's own values: None, numbers, text, lists and dicts.
#pragma once

#include <pyplex/value.h>

#include <cstddef>
#include <optional>
#include <string>

#include "server/json/reader.h"

namespace pyplex::server {

/// Converts the values of one request, and holds them to one limit together.
class ValueReader {
 public:
  /// Throws RequestError.
  Value read(Json json);
  /// About what all that it has read takes in memory.
  std::size_t bytes() const noexcept;

 private:
  std::size_t count_ = 0;
};

/// The bytes in {"b64": "..."}, which is how KServe spells them. Empty for any other JSON.
std::optional<std::string> readBase64Object(Json json);

/// For a message: "-1", "the string 'a'" or "a list".
std::string valueText(const Value& value);

}  // namespace pyplex::server
