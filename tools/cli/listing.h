// The form in which doctor and inspect print what they found: labels, and text beside them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pyplex::tools {

class Listing {
 public:
  /// The text is wrapped between words. An empty label continues the row before. Control characters
  /// are replaced, since the text may come from a file that is not to be trusted.
  void add(std::string_view label, std::string_view text);
  /// One row for each text, or a row that says "none".
  void addEach(std::string_view label, const std::vector<std::string>& texts);
  /// A line with no label, which is not wrapped.
  void addLine(std::string_view text);
  void addGap() { text_ += '\n'; }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// "a, b, c", or "none". Unlike base::listed, it neither quotes nor leaves any out.
std::string joined(const std::vector<std::string>& words);
/// "1 file", "3 files".
std::string counted(std::uint64_t count, const std::string& noun);
/// "12 bytes", "44.6 MiB".
std::string sizeText(std::uint64_t bytes);

}  // namespace pyplex::tools
