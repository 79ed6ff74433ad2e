#include <pyplex/errors.h>
#include <zip.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "tools/support/npy.h"
#include "tools/support/npy_header.h"

namespace pyplex::tools {
namespace {

using Kind = Value::Kind;

/// The scalars of nested lists, in row-major order.
struct Scalars {
  Shape shape;
  std::vector<const Value*> items;
  /// Float for a mix of ints and floats, and for no items at all, as in NumPy.
  Kind kind = Kind::Float;

  bool collect(const Value& value, std::size_t depth) {
    if (depth == shape.size()) return add(value);
    if (!value.isList() || static_cast<std::int64_t>(value.size()) != shape[depth]) return false;
    return std::all_of(value.toList().begin(), value.toList().end(),
                       [&](const Value& item) { return collect(item, depth + 1); });
  }

  bool add(const Value& value) {
    const bool isNumber = value.isInt() || value.isFloat();
    if (!isNumber && !value.isBool() && !value.isString() && !value.isBytes()) return false;
    if (items.empty()) kind = value.kind();
    items.push_back(&value);
    if (kind == value.kind()) return true;
    const bool wereNumbers = kind == Kind::Int || kind == Kind::Float;
    kind = Kind::Float;
    return isNumber && wereNumbers;
  }
};

std::optional<Scalars> scalarsOf(const Value& value) {
  Scalars scalars;
  for (const Value* level = &value; level->isList(); level = level->toList().data()) {
    scalars.shape.push_back(static_cast<std::int64_t>(level->size()));
    if (level->size() == 0) break;
  }
  if (!scalars.collect(value, 0)) return std::nullopt;
  return scalars;
}

template <typename T>
void appendBytes(std::string& bytes, T number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

/// `text` came from Python, so it is valid UTF-8.
std::string utf32FromUtf8(std::string_view text) {
  std::string words;
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int ones = std::countl_one(lead);
    char32_t c = lead & (0x7fU >> ones);
    for (int k = 1; k < ones && i < text.size(); ++k) c = c << 6 | (text[i++] & 0x3fU);
    appendBytes(words, c);
  }
  return words;
}

std::string headerOf(std::string_view code, bool hasByteOrder, const Shape& shape) {
  return formatNpyHeader({(hasByteOrder ? kNativeOrder : '|') + std::string(code), false, shape});
}

std::string encodeText(const Scalars& scalars) {
  const bool isText = scalars.kind == Kind::String;
  const std::size_t wordSize = isText ? sizeof(char32_t) : 1;
  std::vector<std::string> elements;
  std::size_t width = wordSize;
  for (const Value* item : scalars.items) {
    elements.push_back(isText ? utf32FromUtf8(item->toString()) : item->toBytes());
    width = std::max(width, elements.back().size());
  }
  const std::string code = (isText ? 'U' : 'S') + std::to_string(width / wordSize);
  std::string bytes = headerOf(code, isText, scalars.shape);
  for (const std::string& element : elements) {
    bytes.append(element).append(width - element.size(), '\0');
  }
  return bytes;
}

template <typename T>
std::string encodeNumbers(const Scalars& scalars, T (Value::*get)() const) {
  std::string bytes = headerOf(npyTypeCode(dtypeOf<T>()), sizeof(T) > 1, scalars.shape);
  for (const Value* item : scalars.items) appendBytes(bytes, (item->*get)());
  return bytes;
}

std::string encodeTensor(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!hasNpyType(dtype)) throw Error("NumPy has no " + std::string(dtypeName(dtype)));
  const Tensor dense = tensor.contiguous();
  std::string bytes = headerOf(npyTypeCode(dtype), dtypeSize(dtype) > 1, dense.shape());
  if (dense.nbytes() > 0) bytes.append(static_cast<const char*>(dense.data()), dense.nbytes());
  return bytes;
}

void checkZip(bool succeeded) {
  // The archive is built in memory and its names are distinct, so only allocation can fail.
  if (!succeeded) throw Error("there is not enough memory to make the .npz archive");
}

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

ZipSource zipSourceOf(std::string_view bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr),
                   zip_source_free);
  checkZip(source != nullptr);
  return source;
}

}  // namespace

bool hasNpyType(DType dtype) { return !npyTypeCode(dtype).empty(); }

bool isArray(const Value& value) { return value.isTensor() || scalarsOf(value); }

std::string encodeNpy(const Value& array) {
  if (array.isTensor()) return encodeTensor(array.toTensor());
  const std::optional<Scalars> scalars = scalarsOf(array);
  if (!scalars) throw Error("this " + std::string(kindName(array.kind())) + " is not an array");
  if (scalars->kind == Kind::Bool) return encodeNumbers(*scalars, &Value::toBool);
  if (scalars->kind == Kind::Int) return encodeNumbers(*scalars, &Value::toInt);
  if (scalars->kind == Kind::Float) return encodeNumbers(*scalars, &Value::toFloat);
  return encodeText(*scalars);
}

std::string encodeNpz(const Kwargs& arrays) {
  // libzip reads the members only when the archive is closed, so they must not move until then.
  std::vector<std::string> members;
  members.reserve(arrays.size());

  // libzip takes over one reference to each source that it accepts.
  const ZipSource output = zipSourceOf({});
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(output.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  checkZip(archive != nullptr);
  zip_source_keep(output.get());
  for (const auto& [name, array] : arrays) {
    const ZipSource member = zipSourceOf(members.emplace_back(encodeNpy(array)));
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), member.get(), ZIP_FL_ENC_UTF_8);
    checkZip(index >= 0);
    zip_source_keep(member.get());
    zip_set_file_compression(archive.get(), static_cast<zip_uint64_t>(index), ZIP_CM_STORE, 0);
  }
  checkZip(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freedByClosing = archive.release();

  zip_stat_t status;
  checkZip(zip_source_stat(output.get(), &status) == 0 && zip_source_open(output.get()) == 0);
  std::string bytes(status.size, '\0');
  checkZip(zip_source_read(output.get(), bytes.data(), bytes.size()) ==
           static_cast<zip_int64_t>(bytes.size()));
  return bytes;
}

}  // namespace pyplex::tools
