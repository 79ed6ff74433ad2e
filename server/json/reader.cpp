#include "server/json/reader.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "server/errors.h"
#include "server/json/faults.h"

namespace pyplex::server {

using Element = simdjson::dom::element;
using Cursor = simdjson::dom::array::iterator;

/// Moves simdjson's small handles into and out of our opaque ones.
struct JsonAccess {
  template <typename Ours, typename Theirs>
  static Ours wrap(const Theirs& theirs) noexcept {
    static_assert(sizeof(Theirs) == sizeof(Json::Handle) && std::is_trivially_copyable_v<Theirs>);
    Json::Handle handle;
    std::memcpy(&handle, &theirs, sizeof handle);
    return Ours(handle);
  }

  template <typename Theirs, typename Ours>
  static Theirs unwrap(const Ours& ours) noexcept {
    Theirs theirs;
    std::memcpy(static_cast<void*>(&theirs), &ours.handle_, sizeof theirs);
    return theirs;
  }
};

namespace {

constexpr std::size_t kMaxSpareParserBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxMembers = 4096;

Element elementOf(const Json& json) noexcept { return JsonAccess::unwrap<Element>(json); }
Cursor cursorOf(const Json::Iterator& at) noexcept { return JsonAccess::unwrap<Cursor>(at); }

template <typename T>
std::optional<T> get(const Json& json) noexcept {
  T value{};
  if (elementOf(json).get(value) != simdjson::SUCCESS) return std::nullopt;
  return value;
}

template <typename T>
std::optional<T> getWhole(const Json& json) noexcept {
  if (elementOf(json).type() != simdjson::dom::element_type::DOUBLE) return get<T>(json);
  constexpr double kFirstInexact = 9007199254740992.0;
  const double value = *get<double>(json);
  if (value != std::trunc(value) || std::abs(value) >= kFirstInexact) return std::nullopt;
  if (std::is_unsigned_v<T> && value < 0) return std::nullopt;
  return static_cast<T>(value);
}

}  // namespace

bool Json::isNull() const noexcept { return elementOf(*this).is_null(); }
bool Json::isFloat() const noexcept {
  return elementOf(*this).type() == simdjson::dom::element_type::DOUBLE;
}
bool Json::isArray() const noexcept { return elementOf(*this).is_array(); }
bool Json::isObject() const noexcept { return elementOf(*this).is_object(); }

std::optional<bool> Json::asBool() const noexcept { return get<bool>(*this); }
std::optional<double> Json::asDouble() const noexcept { return get<double>(*this); }
std::optional<std::int64_t> Json::asInt() const noexcept { return getWhole<std::int64_t>(*this); }

std::optional<std::string_view> Json::asString() const noexcept {
  return get<std::string_view>(*this);
}

std::optional<std::uint64_t> Json::asUnsigned() const noexcept {
  return getWhole<std::uint64_t>(*this);
}

bool Json::toBool(std::string_view what) const {
  if (const auto value = asBool()) return *value;
  refuse(what, "true or false");
}

std::string_view Json::toString(std::string_view what) const {
  if (const auto value = asString()) return *value;
  refuse(what, "a string");
}

std::int64_t Json::toInt(std::string_view what, std::int64_t min) const {
  if (const auto value = asInt(); value && *value >= min) return *value;
  refuse(what, "a whole number from " + std::to_string(min) + " up");
}

Json Json::toArray(std::string_view what) const {
  if (!isArray()) refuse(what, "an array");
  return *this;
}

Json::Members Json::toMembers(std::string_view what, Nulls nulls) const {
  const auto object = get<simdjson::dom::object>(*this);
  if (!object) refuse(what, "an object");
  if (object->size() > kMaxMembers) {
    throw RequestError(std::string(what) + " has more than " + std::to_string(kMaxMembers) +
                       " keys");
  }
  Members members;
  members.reserve(object->size());
  for (const auto [key, value] : *object) {
    if (findMember(members, key)) {
      throw RequestError(std::string(what) + " has the key " + base::inQuotes(key) + " twice");
    }
    if (value.is_null() && nulls == Nulls::LeftOut) continue;
    members.emplace_back(key, JsonAccess::wrap<Json>(value));
  }
  return members;
}

void Json::refuse(std::string_view what, std::string_view expected) const {
  const std::string actual = isArray()    ? "an array"
                             : isObject() ? "an object"
                             : asString() ? "the string " + base::inQuotes(*asString())
                                          : simdjson::minify(elementOf(*this));
  throw RequestError(std::string(what).append(" must be ").append(expected) + ", and is " + actual);
}

Json::Iterator Json::begin() const noexcept {
  return JsonAccess::wrap<Iterator>(get<simdjson::dom::array>(*this)->begin());
}

Json::Iterator Json::end() const noexcept {
  return JsonAccess::wrap<Iterator>(get<simdjson::dom::array>(*this)->end());
}

Json Json::Iterator::operator*() const noexcept { return JsonAccess::wrap<Json>(*cursorOf(*this)); }

void Json::Iterator::operator++() noexcept {
  *this = JsonAccess::wrap<Iterator>(++cursorOf(*this));
}

bool Json::Iterator::operator!=(const Iterator& other) const noexcept {
  return cursorOf(*this) != cursorOf(other);
}

std::optional<Json> findMember(const Json::Members& members, std::string_view key) {
  for (const auto& [name, value] : members) {
    if (name == key) return value;
  }
  return std::nullopt;
}

Json requireMember(const Json::Members& members, std::string_view key, std::string_view owner) {
  if (const auto value = findMember(members, key)) return *value;
  throw RequestError(std::string(owner).append(" has no \"").append(key).append("\""));
}

struct JsonDocument::State {
  simdjson::dom::parser parser;
  Element root;

  simdjson::error_code parse(std::string_view text) {
    if (parser.capacity() == 0 && parser.allocate(text.size(), kMaxJsonDepth)) {
      return simdjson::MEMALLOC;
    }
    return parser.parse(text.data(), text.size()).get(root);
  }
};

std::unique_ptr<JsonDocument::State>& JsonDocument::spare() {
  thread_local std::unique_ptr<State> state;
  return state;
}

JsonDocument::JsonDocument(std::string_view text, std::string_view what)
    : state_(spare() ? std::move(spare()) : std::make_unique<State>()) {
  text = base::withoutByteOrderMark(text);
  if (base::trimmed(text).empty())
    throw RequestError(std::string(what) + " is empty, and must be JSON");
  simdjson::error_code error = state_->parse(text);
  if (error != simdjson::SUCCESS && error != simdjson::DEPTH_ERROR) {
    const std::string respelled = respellNumbers(text);
    if (respelled.size() != text.size()) error = state_->parse(respelled);
    if (error == simdjson::MEMALLOC) throw std::bad_alloc();
    if (error != simdjson::SUCCESS && error != simdjson::DEPTH_ERROR) {
      throw RequestError(std::string(what) + " is not valid JSON: " +
                         describeFault(respelled).value_or(simdjson::error_message(error)));
    }
  }
  if (error == simdjson::DEPTH_ERROR) {
    throw RequestError(std::string(what) + " is nested " + std::to_string(kMaxJsonDepth) +
                       " or more levels deep");
  }
}

JsonDocument::~JsonDocument() {
  if (state_->parser.capacity() <= kMaxSpareParserBytes) spare() = std::move(state_);
}

Json JsonDocument::root() const noexcept { return JsonAccess::wrap<Json>(state_->root); }

}  // namespace pyplex::server
