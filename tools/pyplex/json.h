// Values to and from JSON. It keeps the JSON library, which is slow to compile, to one file.
#pragma once

#include <pyplex/value.h>

#include <string>

namespace pyplex::tools {

/// With a newline at the end, and no other unless it is `indented`. Keys must be strings. Bytes
/// that are not UTF-8 become U+FFFD.
std::string toJson(const Value& value, bool indented);

/// Throws if the text is not JSON.
Value fromJson(const std::string& text);

}  // namespace pyplex::tools
