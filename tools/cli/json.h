// Values to and from JSON. It keeps the JSON library, which is slow to compile, to one file.
#pragma once

#include <pyplex/value.h>

#include <string>

namespace pyplex::tools {

enum class JsonStyle { OneLine, Indented };

/// Keys must be strings. Bytes that are not UTF-8 become U+FFFD.
std::string toJson(const Value& value, JsonStyle style = JsonStyle::OneLine);

/// Throws if the text is not JSON.
Value fromJson(const std::string& text);

}  // namespace pyplex::tools
