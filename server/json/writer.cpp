#include "server/json/writer.h"

#include <fmt/compile.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "base/text.h"

namespace pyplex::server {
namespace {

/// The code point to write as an escape in place of `character`, or -1 if it needs none.
int codeToEscape(std::string_view character) {
  const int last = static_cast<unsigned char>(character.back());
  if (character.size() == 1) return last < 0x20 || last == 0x7F ? last : -1;
  if (character[0] == '\xC2') return last < 0xA0 ? last : -1;
  // U+2028 to U+202E end a line, or change the direction of the text.
  if (character.starts_with("\xE2\x80") && last >= 0xA8 && last <= 0xAE) return 0x1F80 + last;
  return -1;
}

}  // namespace

JsonWriter& JsonWriter::literal(std::string_view text) {
  if (needsComma_) text_.push_back(',');
  text_.append(text);
  needsComma_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  literal({&bracket, 1});
  needsComma_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  text_.push_back(bracket);
  needsComma_ = true;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  text_.push_back(':');
  needsComma_ = false;
  return *this;
}

JsonWriter& JsonWriter::string(std::string_view text) {
  literal("\"");
  while (!text.empty()) {
    const char first = text[0];
    if (first >= ' ' && first <= '~') {
      if (first == '"' || first == '\\') text_.push_back('\\');
      text_.push_back(first);
      text.remove_prefix(1);
      continue;
    }
    const std::size_t length = base::utf8Length(text);
    const int code = length == 0 ? 0xFFFD : codeToEscape(text.substr(0, length));
    if (code < 0) {
      text_.append(text.substr(0, length));
    } else if (code == '\n') {
      text_.append("\\n");
    } else {
      text_.append("\\u");
      for (int shift = 12; shift >= 0; shift -= 4) text_ += "0123456789abcdef"[code >> shift & 15];
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return close('"');
}

template <typename T>
JsonWriter& JsonWriter::format(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return string("NaN");
    if (std::isinf(value)) return string(value > 0 ? "Infinity" : "-Infinity");
  }
  char digits[40];
  char* end = fmt::format_to(digits, FMT_COMPILE("{}"), value);
  if constexpr (std::is_floating_point_v<T>) {
    // Without a fraction, a client would read an integer, and lose the sign of -0.0.
    if (std::none_of(digits, end, [](char c) { return c == '.' || c == 'e'; })) {
      end = std::copy_n(".0", 2, end);
    }
  }
  return literal({digits, static_cast<std::size_t>(end - digits)});
}

JsonWriter& JsonWriter::number(std::int64_t value) { return format(value); }
JsonWriter& JsonWriter::number(std::uint64_t value) { return format(value); }
JsonWriter& JsonWriter::number(float value) { return format(value); }
JsonWriter& JsonWriter::number(double value) { return format(value); }

JsonWriter& JsonWriter::numbers(const std::vector<std::int64_t>& values) {
  beginArray();
  for (const std::int64_t value : values) number(value);
  return endArray();
}

}  // namespace pyplex::server
