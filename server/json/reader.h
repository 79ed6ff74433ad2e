// Reading JSON. This interface keeps simdjson, which is slow to compile, to one file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pyplex::server {

constexpr std::size_t kMaxJsonDepth = 64;

/// A value inside a JsonDocument, which must outlive it. Each `what` names the value in the
/// RequestError that is thrown if it is of another kind.
class Json {
 public:
  class Iterator;
  using Members = std::vector<std::pair<std::string_view, Json>>;
  enum class Nulls : std::uint8_t { LeftOut, Kept };

  bool isNull() const noexcept;
  /// Whether it is a number with a fraction or an exponent, such as 1.0.
  bool isFloat() const noexcept;
  bool isArray() const noexcept;
  bool isObject() const noexcept;

  std::optional<bool> asBool() const noexcept;
  std::optional<std::string_view> asString() const noexcept;
  std::optional<double> asDouble() const noexcept;
  /// These accept 1.0 and 1e3, as far as a double holds whole numbers exactly.
  std::optional<std::int64_t> asInt() const noexcept;
  std::optional<std::uint64_t> asUnsigned() const noexcept;

  bool toBool(std::string_view what) const;
  std::string_view toString(std::string_view what) const;
  /// A whole number that is `min` or more.
  std::int64_t toInt(std::string_view what, std::int64_t min) const;
  /// An object's members. It refuses a key that comes twice.
  Members toMembers(std::string_view what, Nulls nulls = Nulls::LeftOut) const;
  /// Checks that this value is an array, and returns it to loop over.
  Json toArray(std::string_view what) const;
  /// Throws "<what> must be <expected>, and is <this value>".
  [[noreturn]] void refuse(std::string_view what, std::string_view expected) const;

  /// Only for an array.
  Iterator begin() const noexcept;
  Iterator end() const noexcept;

 private:
  friend struct JsonAccess;
  struct Handle {
    std::uintptr_t words[2];
  };
  explicit Json(Handle handle) noexcept : handle_(handle) {}
  Handle handle_;
};

class Json::Iterator {
 public:
  Json operator*() const noexcept;
  void operator++() noexcept;
  bool operator!=(const Iterator& other) const noexcept;

 private:
  friend struct JsonAccess;
  explicit Iterator(Handle handle) noexcept : handle_(handle) {}
  Handle handle_;
};

std::optional<Json> findMember(const Json::Members& members, std::string_view key);
/// Throws the RequestError "<owner> has no <key>".
Json requireMember(const Json::Members& members, std::string_view key, std::string_view owner);

/// Parsed JSON. Beyond the standard it accepts a byte order mark, and Python's NaN and Infinity,
/// which it reads as strings.
class JsonDocument {
 public:
  /// Throws a RequestError that starts with `what` and says where the text goes wrong.
  JsonDocument(std::string_view text, std::string_view what);
  ~JsonDocument();

  Json root() const noexcept;

 private:
  struct State;
  /// The calling thread's last parser, whose memory the next document uses again.
  static std::unique_ptr<State>& spare();
  std::unique_ptr<State> state_;
};

}  // namespace pyplex::server
