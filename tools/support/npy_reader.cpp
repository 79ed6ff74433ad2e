#include <pyplex/errors.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <span>

#include "tools/support/files.h"
#include "tools/support/npy.h"
#include "tools/support/npy_header.h"

namespace pyplex::tools {
namespace {

struct ElementType {
  /// Empty for text and bytes.
  std::optional<DType> dtype;
  std::size_t size = 0;
  /// The size of the parts that have a byte order: half a complex number, or one character.
  std::size_t wordSize = 1;
  bool isSwapped = false;
};

std::string adviceFor(std::string_view code) {
  if (code.starts_with('O')) return "pickled Python objects. Save an array of numbers or of str";
  if (code.starts_with('M') || code.starts_with('m')) return "times. Save them as int64";
  if (code.starts_with('V')) {
    return "raw records. For bfloat16 or float8, save float32 and use --input-dtype";
  }
  if (code == "f16" || code == "c32") return "long doubles. Save float64 or complex128";
  return "elements of an unknown type";
}

ElementType parseDescr(const std::string& descr) {
  ElementType type;
  std::string_view code = descr;
  if (code.find_first_of("<>=|") == 0) {
    type.isSwapped = (code[0] == '<' || code[0] == '>') && code[0] != kNativeOrder;
    code.remove_prefix(1);
  }
  type.dtype = dtypeOfNpyCode(code);
  if (type.dtype) {
    type.size = dtypeSize(*type.dtype);
    type.wordSize = code.starts_with('c') ? type.size / 2 : type.size;
    return type;
  }
  if (code.find_first_of("US") == 0) {
    std::uint32_t length = 0;
    const char* last = code.data() + code.size();
    const auto [end, error] = std::from_chars(code.data() + 1, last, length);
    type.wordSize = code[0] == 'U' ? sizeof(char32_t) : 1;
    type.size = type.wordSize * length;
    if (error == std::errc() && end == last && length > 0) return type;
  }
  throw Error("its type '" + descr + "' means " + adviceFor(code));
}

void checkDataSize(const Shape& shape, std::size_t elementSize, std::size_t actual) {
  // Sizes of 0 are left out of the product, since the strides must not overflow either.
  auto product = static_cast<std::int64_t>(elementSize);
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product)) {
      throw Error("its header gives an impossibly large shape");
    }
  }
  const bool isEmpty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  const std::size_t needed = isEmpty ? 0 : static_cast<std::size_t>(product);
  if (actual == needed) return;
  throw Error(std::string(actual < needed ? "it is truncated" : "it has more than one array") +
              ": its header needs " + std::to_string(needed) + " bytes of data, and it has " +
              std::to_string(actual));
}

Strides stridesOf(const NpyHeader& header) {
  const std::size_t rank = header.shape.size();
  Strides strides(rank);
  std::int64_t step = 1;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = header.fortranOrder ? i : rank - 1 - i;
    strides[axis] = step;
    step *= std::max<std::int64_t>(header.shape[axis], 1);
  }
  return strides;
}

std::string utf8FromUtf32(std::string_view words) {
  std::string text;
  for (std::size_t i = 0; i < words.size(); i += sizeof(char32_t)) {
    char32_t c = 0;
    std::memcpy(&c, words.data() + i, sizeof c);
    if (c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) throw Error("its text is not valid Unicode");
    const int following = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    constexpr char32_t kLead[] = {0, 0xc0, 0xe0, 0xf0};
    text += static_cast<char>(kLead[following] | c >> (6 * following));
    for (int k = following - 1; k >= 0; --k) {
      text += static_cast<char>(0x80 | ((c >> (6 * k)) & 0x3f));
    }
  }
  return text;
}

/// Bounds the memory of a text array. Each dimension of size 1 wraps every string in one more list,
/// so a small file could otherwise fill the memory.
void checkNesting(const Shape& shape) {
  std::size_t lists = 0;
  std::size_t atLevel = 1;
  for (const std::int64_t size : shape) {
    lists += atLevel;
    atLevel *= static_cast<std::size_t>(size);
  }
  if (lists > 2 * atLevel + 65536) {
    throw Error("its shape would put " + std::to_string(atLevel) + " strings in " +
                std::to_string(lists) + " lists. Remove some of its sizes of 1");
  }
}

/// Nested lists of the strings or bytes that start at `first`.
Value textAt(const char* first, const ElementType& type, std::span<const std::int64_t> shape,
             std::span<const std::int64_t> strides) {
  if (shape.empty()) {
    const bool isBytes = type.wordSize == 1;
    const std::string_view element(first, type.size);
    std::string text = isBytes ? std::string(element) : utf8FromUtf32(element);
    text.erase(text.find_last_not_of('\0') + 1);
    return isBytes ? Value::bytes(std::move(text)) : Value(std::move(text));
  }
  Value::Items items;
  const std::int64_t step = strides[0] * static_cast<std::int64_t>(type.size);
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    items.push_back(textAt(first + i * step, type, shape.subspan(1), strides.subspan(1)));
  }
  return Value::list(std::move(items));
}

}  // namespace

Value decodeNpy(std::string file) {
  std::string_view rest = file;
  const NpyHeader header = takeNpyHeader(rest);
  const ElementType type = parseDescr(header.descr);
  checkDataSize(header.shape, type.size, rest.size());

  char* const end = file.data() + file.size();
  char* const data = end - rest.size();
  if (type.isSwapped) {
    for (char* word = data; word != end; word += type.wordSize) {
      std::reverse(word, word + type.wordSize);
    }
  }
  // An empty text array becomes one list: nesting by its shape could need any number of them.
  if (rest.empty()) return type.dtype ? Tensor::empty(header.shape, *type.dtype) : Value::list({});
  const Strides strides = stridesOf(header);
  if (type.dtype) return Tensor::copyOf(data, header.shape, *type.dtype, strides).contiguous();
  checkNesting(header.shape);
  return textAt(data, type, header.shape, strides);
}

Value readNpy(const std::string& path) {
  std::string file = readFile(path);
  try {
    return decodeNpy(std::move(file));
  } catch (const Error& error) {
    throw Error("cannot read " + path + ": " + error.what());
  }
}

}  // namespace pyplex::tools
