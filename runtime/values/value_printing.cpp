// Values as text, for logs and for test failures.

#include <pyplex/value.h>

#include <cmath>
#include <locale>
#include <ostream>
#include <sstream>

#include "runtime/values/tensor_layout.h"

namespace pyplex {
namespace {

/// The fewest digits, from 15 up, that read back as the same number.
std::string floatText(double number) {
  std::string text;
  for (int digits = 15; digits <= 17; ++digits) {
    std::stringstream stream;
    stream.imbue(std::locale::classic());
    stream.precision(digits);
    stream << number;
    text = stream.str();
    double parsed = 0;
    if (stream >> parsed && parsed == number) break;
  }
  const bool looksWhole = std::isfinite(number) && text.find_first_of(".e") == std::string::npos;
  return looksWhole ? text + ".0" : text;
}

void printQuoted(std::ostream& out, const std::string& text, bool binary) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  out << (binary ? "b'" : "'");
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte == '\\' || byte == '\'') {
      out << '\\' << character;
    } else if (byte == '\n') {
      out << "\\n";
    } else if (byte < 0x20 || byte == 0x7f || (binary && byte > 0x7f)) {
      out << "\\x" << kDigits[byte / 16] << kDigits[byte % 16];
    } else {
      out << character;
    }
  }
  out << '\'';
}

void printSequence(std::ostream& out, const Value& value) {
  const Value::Items& items = value.toList();
  const std::vector<std::string> names = value.fieldNames();
  out << (value.isList() ? '[' : '(');
  for (std::size_t i = 0; i < items.size(); ++i) {
    out << (i == 0 ? "" : ", ") << (names.empty() ? "" : names[i] + "=") << items[i];
  }
  if (value.isTuple() && items.size() == 1 && names.empty()) out << ',';
  out << (value.isList() ? ']' : ')');
}

void printDict(std::ostream& out, const Value::Entries& entries) {
  out << '{';
  for (std::size_t i = 0; i < entries.size(); ++i) {
    out << (i == 0 ? "" : ", ") << entries[i].first << ": " << entries[i].second;
  }
  out << '}';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None:
      return out << "None";
    case Value::Kind::Bool:
      return out << (value.toBool() ? "True" : "False");
    case Value::Kind::Int:
      return out << std::to_string(value.toInt());
    case Value::Kind::Float:
      return out << floatText(value.toFloat());
    case Value::Kind::String:
      printQuoted(out, value.toString(), false);
      break;
    case Value::Kind::Bytes:
      printQuoted(out, value.toBytes(), true);
      break;
    case Value::Kind::Tensor:
      return out << "tensor(" << dtypeName(value.toTensor().dtype()) << ", "
                 << detail::describeShape(value.toTensor().shape()) << ')';
    case Value::Kind::List:
    case Value::Kind::Tuple:
      printSequence(out, value);
      break;
    case Value::Kind::Dict:
      printDict(out, value.toDict());
      break;
    case Value::Kind::Object:
      return out << "<object>";
  }
  return out;
}

}  // namespace pyplex
