// What to do with text that simdjson has refused.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pyplex::server {

/// Rewrites the numbers that Python and JavaScript write and simdjson does not read: NaN and
/// Infinity become strings, and an integer beyond 64 bits gets a fraction. Each rewrite adds
/// characters, so comparing the lengths tells whether there was any.
std::string respellNumbers(std::string_view text);

/// Where the text goes wrong and why, since simdjson says neither. Empty for a very long text.
std::optional<std::string> describeFault(std::string_view text);

}  // namespace pyplex::server
