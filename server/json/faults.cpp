#include "server/json/faults.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>

namespace pyplex::server {
namespace {

constexpr std::size_t kMaxDescribedBytes = std::size_t{4} << 20;

/// The length of the string, the bare word or the single other byte that `text` starts with.
std::size_t tokenLength(std::string_view text) {
  std::size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  return std::clamp<std::size_t>(text.find_first_of(",:[]{}\" \t\r\n"), 1, text.size());
}

template <typename T>
bool overflows(std::string_view word) {
  T value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc::result_out_of_range && end == word.data() + word.size();
}

/// Accepts every value and keeps none.
class FaultFinder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  std::optional<std::string> fault;

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return true; }
  bool key(string_t&) override { return true; }
  bool end_object() override { return true; }
  bool start_array(std::size_t) override { return true; }
  bool end_array() override { return true; }

  bool parse_error(std::size_t, const std::string& token,
                   const nlohmann::json::exception& error) override {
    std::string_view text = error.what();
    for (const std::string_view prefix : {"] ", "parse error "}) {
      const std::size_t at = text.find(prefix);
      if (at != std::string_view::npos) text.remove_prefix(at + prefix.size());
    }
    fault = text.substr(0, std::min<std::size_t>(text.find("; last read"), 300));
    fault->append(hint(token));
    return false;
  }

 private:
  static const char* hint(std::string_view token) {
    switch (token.empty() ? '\0' : token.back()) {
      case '/':
      case '#':
        return ". JSON has no comments";
      case '\'':
      case '\xE2':
        return ". Strings need straight double quotes";
      case 'T':
      case 'F':
      case 'N':
        return ". JSON spells true, false and null in lower case";
      case ']':
      case '}':
        return ". Look for a comma after the last item";
      default:
        return "";
    }
  }
};

}  // namespace

std::string respellNumbers(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const std::string_view token = text.substr(0, tokenLength(text));
    text.remove_prefix(token.size());
    if (token == "NaN" || token == "Infinity" || token == "-Infinity") {
      result.append("\"").append(token).append("\"");
    } else if (token[0] == '-' ? overflows<std::int64_t>(token) : overflows<std::uint64_t>(token)) {
      result.append(token).append(".0");
    } else {
      result.append(token);
    }
  }
  return result;
}

std::optional<std::string> describeFault(std::string_view text) {
  if (text.starts_with("\x1F\x8B") || text.starts_with("\x28\xB5\x2F\xFD")) {
    return "it is compressed, and no Content-Encoding header says so";
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    return "it is UTF-16 or binary. Save it as UTF-8";
  }
  if (text.size() > kMaxDescribedBytes) return std::nullopt;
  FaultFinder finder;
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &finder);
  return finder.fault;
}

}  // namespace pyplex::server
