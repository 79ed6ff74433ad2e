// How the parts of the reader say what is wrong with a file, without knowing its name.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

namespace pyplex::archive {

/// what() completes a sentence that starts with the file's name: "is empty".
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A name from inside an untrusted file, made fit for a message.
inline std::string inQuotes(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  std::string text(name.substr(0, kLongest));
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return "'" + text + (name.size() > kLongest ? "...'" : "'");
}

}  // namespace pyplex::archive
