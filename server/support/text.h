// Text that comes from users.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::server {

/// The bytes in the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t utf8Length(std::string_view text) noexcept;
bool isUtf8(std::string_view text) noexcept;

/// For a message: in single quotes, and shortened if it is long.
std::string inQuotes(std::string_view text);
/// For a message: "'a', 'b'", or "none".
std::string listed(const std::vector<std::string>& names);

bool equalsIgnoringCase(std::string_view a, std::string_view b) noexcept;
std::string_view trimmed(std::string_view text) noexcept;
std::string_view withoutByteOrderMark(std::string_view text) noexcept;
/// Removes the text up to the first `separator`, and that too, from `rest`. Returns the former.
std::string_view takeUntil(std::string_view& rest, char separator) noexcept;

}  // namespace pyplex::server
