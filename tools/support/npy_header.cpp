#include "tools/support/npy_header.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

namespace pyplex::tools {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy's own limit.
constexpr std::size_t kMaxDimensions = 64;

constexpr std::pair<DType, std::string_view> kTypeCodes[] = {
    {DType::Bool, "b1"},      {DType::Int8, "i1"},        {DType::Int16, "i2"},
    {DType::Int32, "i4"},     {DType::Int64, "i8"},       {DType::UInt8, "u1"},
    {DType::UInt16, "u2"},    {DType::UInt32, "u4"},      {DType::UInt64, "u8"},
    {DType::Float16, "f2"},   {DType::Float32, "f4"},     {DType::Float64, "f8"},
    {DType::Complex64, "c8"}, {DType::Complex128, "c16"},
};

/// Parses the part of Python's syntax that a header's dict uses.
class DictParser {
 public:
  explicit DictParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> keys;
    expect("{");
    items("}", [&] {
      const std::string_view key = quoted();
      keys.insert(key);
      expect(":");
      if (key == "descr") {
        if (accept("[")) throw Error("it holds a structured array. Save each field by itself");
        header.descr = quoted();
      } else if (key == "fortran_order") {
        header.fortranOrder = accept("True");
        if (!header.fortranOrder) expect("False");
      } else if (key == "shape") {
        header.shape = shape();
      } else {
        damaged("descr, fortran_order or shape");
      }
    });
    skipSpace();
    if (keys.size() != 3) damaged("descr, fortran_order and shape");
    if (!rest_.empty()) damaged("nothing after the '}'");
    return header;
  }

 private:
  [[noreturn]] static void damaged(std::string_view expected) {
    throw Error("its header is damaged: expected " + std::string(expected));
  }

  void skipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged('\'' + std::string(token) + '\'');
  }

  /// Items with commas between them, and perhaps one after the last.
  template <typename ParseItem>
  void items(std::string_view close, const ParseItem& parseItem) {
    while (!accept(close)) {
      parseItem();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (!quote || end == std::string_view::npos) damaged("a string");
    const std::string_view text = rest_.substr(0, end);
    if (!std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; })) {
      damaged("printable text");
    }
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape shape() {
    Shape sizes;
    expect("(");
    items(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) damaged("the size of a dimension");
      if (sizes.size() == kMaxDimensions) damaged("at most 64 dimensions");
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // as Python 2 wrote it
      sizes.push_back(size);
    });
    return sizes;
  }

  std::string_view rest_;
};

/// What a file that lacks the magic string seems to be, and what to do about it.
std::string describeOtherFile(std::string_view bytes) {
  if (bytes.empty()) return "it is empty";
  if (bytes.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer. Fetch the real file with `git lfs pull`";
  }
  std::string kind;
  if (bytes.starts_with("PK")) kind = "a zip archive (from numpy.savez or torch.save), ";
  if (bytes.starts_with("\x1f\x8b")) kind = "compressed with gzip, ";
  return "it is " + kind + "not a .npy file. Write each array with numpy.save";
}

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (bytes.size() < count) throw Error("it is truncated, inside its header");
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

}  // namespace

NpyHeader takeNpyHeader(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw Error(describeOtherFile(bytes));
  take(bytes, kMagic.size());
  const int major = static_cast<unsigned char>(take(bytes, 1)[0]);
  const int minor = static_cast<unsigned char>(take(bytes, 1)[0]);
  if (major < 1 || major > 3 || minor != 0) {
    throw Error("its format is version " + std::to_string(major) + "." + std::to_string(minor) +
                ", and only 1.0, 2.0 and 3.0 are known");
  }
  std::size_t length = 0;
  int shift = 0;
  for (const char byte : take(bytes, major == 1 ? 2 : 4)) {
    length |= std::size_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  return DictParser(take(bytes, length)).parse();
}

std::string formatNpyHeader(const NpyHeader& header) {
  if (header.shape.size() > kMaxDimensions) throw Error("NumPy allows at most 64 dimensions");
  std::string dict = "{'descr': '" + header.descr + "', 'fortran_order': ";
  dict += header.fortranOrder ? "True, 'shape': (" : "False, 'shape': (";
  for (const std::int64_t size : header.shape) dict += std::to_string(size) + ", ";
  dict += "), }";

  // Version 1.0 has room for any such dict. Spaces and a newline align the data that follows.
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kPrefixSize = kMagic.size() + 4;
  dict.append(kAlignment - 1 - (kPrefixSize + dict.size()) % kAlignment, ' ');
  dict += '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(dict.size() & 0xff), static_cast<char>(dict.size() >> 8)};
  return bytes + dict;
}

std::string_view npyTypeCode(DType dtype) {
  for (const auto& [known, code] : kTypeCodes) {
    if (known == dtype) return code;
  }
  return {};
}

std::optional<DType> dtypeOfNpyCode(std::string_view code) {
  if (code == "?") return DType::Bool;
  for (const auto& [dtype, known] : kTypeCodes) {
    if (code == known || code == dtypeName(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace pyplex::tools
