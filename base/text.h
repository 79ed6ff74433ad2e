// Checking text that comes from users, and quoting it in messages.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::base {

/// The bytes in the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t utf8Length(std::string_view text) noexcept;
/// By the rule of RFC 3629, which Python's decoder enforces too.
bool isUtf8(std::string_view text) noexcept;

/// With U+FFFD in place of each byte that is no part of a character.
std::string asUtf8(std::string_view bytes);

/// For a message: in single quotes, shortened if it is long, and with '?' for a control character.
std::string inQuotes(std::string_view text);
/// For a message: "'a', 'b'", or "none".
std::string listed(const std::vector<std::string>& names);

bool equalsIgnoringCase(std::string_view a, std::string_view b) noexcept;
std::string_view trimmed(std::string_view text) noexcept;
std::string_view withoutByteOrderMark(std::string_view text) noexcept;
/// Returns the text before the first `separator`, and leaves what follows the separator in `rest`.
std::string_view takeUntil(std::string_view& rest, char separator) noexcept;

}  // namespace pyplex::base
