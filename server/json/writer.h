#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::server {

/// Builds compact JSON, and supplies the commas.
class JsonWriter {
 public:
  JsonWriter& beginObject() { return open('{'); }
  JsonWriter& endObject() { return close('}'); }
  JsonWriter& beginArray() { return open('['); }
  JsonWriter& endArray() { return close(']'); }
  JsonWriter& key(std::string_view name);

  /// Escapes all that a terminal or a reader of lines acts on. What is not UTF-8 becomes U+FFFD.
  JsonWriter& string(std::string_view text);
  JsonWriter& boolean(bool value) { return literal(value ? "true" : "false"); }
  JsonWriter& number(std::int64_t value);
  JsonWriter& number(std::uint64_t value);
  /// The fewest digits that read back the same. JSON has no number for "NaN", "Infinity" and
  /// "-Infinity", so they are strings.
  JsonWriter& number(float value);
  JsonWriter& number(double value);
  JsonWriter& numbers(const std::vector<std::int64_t>& values);

  std::string take() { return std::move(text_); }

 private:
  JsonWriter& literal(std::string_view text);
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);
  template <typename T>
  JsonWriter& format(T value);

  std::string text_;
  bool needsComma_ = false;
};

}  // namespace pyplex::server
