// The data that crosses between C++ and Python.
#pragma once

#include <pyplex/tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace pyplex::detail {
struct Access;
class ObjectRef;
}  // namespace pyplex::detail

#pragma GCC visibility push(default)
namespace pyplex {

class Obj;
class Value;

using Args = std::vector<Value>;
using Kwargs = std::vector<std::pair<std::string, Value>>;

/// A function of the host that Python can call. It runs without the GIL, on whichever thread
/// Python called from. An exception that it throws becomes a RuntimeError.
using HostFunction = std::function<Value(const Args&, const Kwargs&)>;

namespace detail {
/// A container of Values is left out, since `Args{args}` must stay a copy of `args`.
template <typename T>
using IfListItem = std::enable_if_t<
    std::conjunction_v<std::negation<std::is_same<T, Value>>, std::is_convertible<const T&, Value>>,
    int>;
template <typename Map>
using IfDict = std::enable_if_t<std::is_convertible_v<const typename Map::key_type&, Value> &&
                                    std::is_convertible_v<const typename Map::mapped_type&, Value>,
                                int>;
}  // namespace detail

/// None, a bool, an int, a float, a string, bytes, a Tensor, or a list, tuple or dict of Values.
/// It is immutable, cheap to copy, and tied to no interpreter or thread. The exception is a Value
/// made from an Obj, which only passes that Obj to a call in its own interpreter.
class Value {
 public:
  enum class Kind { None, Bool, Int, Float, String, Bytes, Tensor, List, Tuple, Dict, Object };
  using Items = std::vector<Value>;
  /// In insertion order, as in Python.
  using Entries = std::vector<std::pair<Value, Value>>;

  Value() noexcept = default;
  Value(std::nullptr_t) noexcept {}
  /// Any bool, integer or floating-point number. Throws ConversionError above INT64_MAX.
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      data_.emplace<bool>(number);
    } else if constexpr (std::is_floating_point_v<T>) {
      data_.emplace<double>(static_cast<double>(number));
    } else if constexpr (std::is_signed_v<T>) {
      data_.emplace<std::int64_t>(number);
    } else {
      data_.emplace<std::int64_t>(checkedInt(number));
    }
  }
  /// Text, in UTF-8.
  Value(std::string text);
  Value(std::string_view text);
  Value(const char* text);
  Value(Tensor tensor) noexcept;
  Value(const Obj& object);
  /// A list, from items that convert. For items that are Values already, see list().
  template <typename T, typename Allocator, detail::IfListItem<T> = 0>
  Value(const std::vector<T, Allocator>& items) : Value(list(Items(items.begin(), items.end()))) {}
  template <typename T, std::size_t kSize, detail::IfListItem<T> = 0>
  Value(const std::array<T, kSize>& items) : Value(list(Items(items.begin(), items.end()))) {}
  /// A dict, from a map such as std::map or std::unordered_map whose keys and values convert.
  template <typename Map, detail::IfDict<Map> = 0>
  Value(const Map& entries) : Value(dict(Entries(entries.begin(), entries.end()))) {}

  static Value bytes(std::string data);
  static Value list(Items items);
  static Value tuple(Items items);
  static Value namedTuple(Kwargs fields);
  static Value dict(Entries entries);

  Kind kind() const noexcept;
  bool isNone() const noexcept { return kind() == Kind::None; }
  bool isBool() const noexcept { return kind() == Kind::Bool; }
  bool isInt() const noexcept { return kind() == Kind::Int; }
  bool isFloat() const noexcept { return kind() == Kind::Float; }
  bool isString() const noexcept { return kind() == Kind::String; }
  bool isBytes() const noexcept { return kind() == Kind::Bytes; }
  bool isTensor() const noexcept { return kind() == Kind::Tensor; }
  bool isList() const noexcept { return kind() == Kind::List; }
  bool isTuple() const noexcept { return kind() == Kind::Tuple; }
  bool isDict() const noexcept { return kind() == Kind::Dict; }
  bool isObject() const noexcept { return kind() == Kind::Object; }

  // Each of these throws ConversionError for another kind. On a temporary they return a copy, so
  // that `for (auto& item : model(args).toList())` is safe.
  bool toBool() const;
  std::int64_t toInt() const;
  /// Accepts an int too.
  double toFloat() const;
  Tensor toTensor() const;
  Obj toObj() const;
  const std::string& toString() const&;
  std::string toString() const&& { return toString(); }
  const std::string& toBytes() const&;
  std::string toBytes() const&& { return toBytes(); }
  /// The items of a list or a tuple.
  const Items& toList() const&;
  Items toList() const&& { return toList(); }
  const Entries& toDict() const&;
  Entries toDict() const&& { return toDict(); }

  /// The field names of a named tuple. Empty for everything else.
  std::vector<std::string> fieldNames() const;
  /// The length of a list, a tuple or a dict.
  std::size_t size() const;
  /// An item of a list or a tuple. Throws ConversionError if it is out of range.
  Value operator[](std::size_t index) const;
  /// An entry of a dict, or a field of a named tuple. Throws ConversionError if it is missing.
  Value operator[](std::string_view key) const;
  bool contains(std::string_view key) const;

  /// The same kind and contents. Tensors are equal if their dtype, shape and bytes are.
  friend bool operator==(const Value& a, const Value& b) { return a.equals(b); }
  friend bool operator!=(const Value& a, const Value& b) { return !a.equals(b); }

 private:
  friend struct detail::Access;
  struct Contents;
  static std::int64_t checkedInt(std::uint64_t number);
  const Contents& contents(Kind wanted) const;
  bool equals(const Value& other) const;

  std::variant<std::monostate, bool, std::int64_t, double, Tensor, std::shared_ptr<const Contents>,
               std::shared_ptr<detail::ObjectRef>>
      data_;
};

/// "list", "tensor" and so on.
std::string_view kindName(Value::Kind kind);

/// Prints much as Python would. A tensor shows its dtype and shape.
std::ostream& operator<<(std::ostream& out, const Value& value);

}  // namespace pyplex
#pragma GCC visibility pop
