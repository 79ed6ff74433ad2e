#include "server/inference/tensor_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/text.h"
#include "server/errors.h"
#include "server/inference/values.h"

namespace pyplex::server {
namespace {

static_assert(std::endian::native == std::endian::little, "binary tensors are little-endian");

/// In binary data, each BYTES element starts with its length.
using Length = std::uint32_t;

[[noreturn]] void refuse(const NamedTensor& input, const std::string& fault) {
  throw RequestError("input " + base::inQuotes(input.name) + " has the shape " +
                     shapeText(input.shape) + ", but " + fault);
}

std::size_t lengthOf(Json array) {
  std::size_t length = 0;
  for (auto at = array.begin(), end = array.end(); at != end; ++at) ++length;
  return length;
}

void collectRows(const NamedTensor& input, Json array, std::size_t depth, std::vector<Json>& rows) {
  const auto length = static_cast<std::size_t>(input.shape[depth]);
  if (!array.isArray() || lengthOf(array) != length) {
    refuse(input, "its nested data has " +
                      (array.isArray() ? std::to_string(lengthOf(array)) + " items" : "no array") +
                      " in dimension " + std::to_string(depth));
  }
  if (depth + 1 == input.shape.size()) return rows.push_back(array);
  for (const Json item : array) collectRows(input, item, depth + 1, rows);
}

/// The innermost arrays, which are checked to hold `count` items in all.
std::vector<Json> innermostArrays(const NamedTensor& input, std::size_t count, Json data) {
  std::vector<Json> rows;
  if (input.shape.size() > 1 && data.begin() != data.end() && (*data.begin()).isArray()) {
    collectRows(input, data, 0, rows);
    return rows;
  }
  if (const std::size_t length = lengthOf(data); length != count) {
    refuse(input,
           "its data has " + std::to_string(length) + " items, not " + std::to_string(count));
  }
  return {data};
}

std::optional<double> readFloat(Json item) {
  if (const auto number = item.asDouble()) return number;
  const std::string_view word = item.asString().value_or("");
  if (word == "NaN") return NAN;
  if (word == "Infinity") return INFINITY;
  if (word == "-Infinity") return -INFINITY;
  return std::nullopt;
}

/// Empty if T cannot hold the item. A floating-point number is rounded, but never to infinity.
template <typename T>
std::optional<T> readElement(Json item) {
  if constexpr (std::is_same_v<T, bool>) {
    if (const auto number = item.asUnsigned(); number && *number <= 1) return *number == 1;
    return item.asBool();
  } else if constexpr (std::is_integral_v<T>) {
    const auto number = [item] {
      if constexpr (std::is_signed_v<T>) {
        return item.asInt();
      } else {
        return item.asUnsigned();
      }
    }();
    if (!number || static_cast<T>(*number) != *number) return std::nullopt;
    return static_cast<T>(*number);
  } else {
    const std::optional<double> number = readFloat(item);
    if constexpr (std::is_same_v<T, double>) {
      return number;
    } else {
      if (!number) return std::nullopt;
      T element;
      if constexpr (std::is_same_v<T, float>) {
        element = static_cast<float>(*number);
      } else {
        element = T::from(*number);
      }
      if (std::isinf(static_cast<float>(element)) && !std::isinf(*number)) return std::nullopt;
      return element;
    }
  }
}

[[noreturn]] void refuseElement(const NamedTensor& input, std::size_t index, Json item) {
  item.refuse("element " + std::to_string(index) + " of input " + base::inQuotes(input.name),
              input.datatype ? "a value that fits " + std::string(datatypeName(input.datatype))
                             : "a string");
}

void readBinaryStrings(NamedTensor& input, std::size_t count, std::string_view bytes) {
  while (input.strings.size() < count) {
    Length length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    if (bytes.size() < sizeof length + length) {
      refuse(input, "its binary data ends inside element " + std::to_string(input.strings.size()) +
                        ". Each is a 4-byte length and then that many bytes");
    }
    input.strings.emplace_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  if (!bytes.empty()) refuse(input, "its binary data goes on after the last element");
}

}  // namespace

void readJsonData(NamedTensor& input, std::size_t count, Json data) {
  const auto rows = data.isArray() ? innermostArrays(input, count, data) : std::vector<Json>();
  const auto readEach = [&](auto store) {
    if (!data.isArray() && count != 1) refuse(input, "its data is no array");
    if (!data.isArray() && !store(0, data)) refuseElement(input, 0, data);
    std::size_t index = 0;
    for (const Json row : rows) {
      for (const Json item : row) {
        if (!store(index, item)) refuseElement(input, index, item);
        ++index;
      }
    }
  };
  if (!input.datatype) {
    return readEach([&](std::size_t, Json item) {
      if (const auto text = item.asString()) {
        input.strings.emplace_back(*text);
      } else if (auto bytes = readBase64Object(item)) {
        input.strings.push_back(std::move(*bytes));
        input.isBinary = true;
      } else {
        return false;
      }
      return true;
    });
  }
  input.tensor = Tensor::empty(input.shape, *input.datatype);
  withElementType(*input.datatype, [&]<typename T>(T) {
    readEach([elements = static_cast<T*>(input.tensor.data())](std::size_t index, Json item) {
      const std::optional<T> element = readElement<T>(item);
      if (element) elements[index] = *element;
      return element.has_value();
    });
  });
}

void readBinaryData(NamedTensor& input, std::size_t count, std::span<char> bytes,
                    std::shared_ptr<void> owner) {
  if (!input.datatype) return readBinaryStrings(input, count, {bytes.data(), bytes.size()});
  const DType dtype = *input.datatype;
  if (bytes.size() != count * dtypeSize(dtype)) {
    refuse(input, "its binary_data_size is " + std::to_string(bytes.size()) + ", not " +
                      std::to_string(count * dtypeSize(dtype)));
  }
  if (dtype == DType::Bool &&
      std::any_of(bytes.begin(), bytes.end(), [](char c) { return c & ~1; })) {
    throw RequestError("input " + base::inQuotes(input.name) +
                       " is BOOL, so each byte must be 0 or 1");
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % dtypeSize(dtype) == 0;
  if (aligned && count > 0) {
    input.tensor = Tensor::wrap(bytes.data(), input.shape, dtype, std::move(owner));
    return;
  }
  input.tensor = Tensor::empty(input.shape, dtype);
  std::copy(bytes.begin(), bytes.end(), static_cast<char*>(input.tensor.data()));
}

void writeJsonElements(JsonWriter& json, const NamedTensor& output) {
  for (const std::string& text : output.strings) {
    if (!base::isUtf8(text)) {
      throw RequestError(
          "output " + base::inQuotes(output.name) + " holds bytes that are not UTF-8, which " +
          "JSON cannot carry. Ask for it with the parameter binary_data, or with the "
          "content_type base64");
    }
    json.string(text);
  }
  if (output.datatype) {
    withElementType(*output.datatype, [&]<typename T>(T) {
      // A tensor of bools may hold any byte.
      using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
      const auto* first = static_cast<const Stored*>(output.tensor.data());
      for (const Stored element : std::span(first, output.count())) {
        if constexpr (std::is_same_v<T, bool>) {
          json.boolean(element != 0);
        } else if constexpr (std::is_same_v<T, std::uint64_t> || std::is_same_v<T, double>) {
          json.number(element);
        } else if constexpr (std::is_integral_v<T>) {
          json.number(std::int64_t{element});
        } else {
          json.number(static_cast<float>(element));
        }
      }
    });
  }
}

std::size_t binarySize(const NamedTensor& output) {
  std::size_t size = output.tensor.nbytes();
  for (const std::string& text : output.strings) size += sizeof(Length) + text.size();
  return size;
}

void appendBinaryData(std::string& body, const NamedTensor& output) {
  if (output.tensor.nbytes() > 0) {
    body.append(static_cast<const char*>(output.tensor.data()), output.tensor.nbytes());
  }
  for (const std::string& text : output.strings) {
    if (text.size() > std::numeric_limits<Length>::max()) {
      throw RequestError(
          "output " + base::inQuotes(output.name) + " has an element of 4 GiB or more",
          ErrorKind::Internal);
    }
    const auto length = static_cast<Length>(text.size());
    body.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
}

}  // namespace pyplex::server
