#include "tools/cli/listing.h"

#include <algorithm>
#include <cstdio>

namespace pyplex::tools {
namespace {

constexpr std::size_t kLabelWidth = 16;
constexpr std::size_t kTextWidth = 100 - kLabelWidth;

}  // namespace

void Listing::add(std::string_view label, std::string_view text) {
  do {
    std::size_t end = std::min(text.find('\n'), text.size());
    if (end > kTextWidth) {
      const std::size_t space = text.rfind(' ', kTextWidth);
      end = std::min(end, space != text.npos ? space : text.find(' '));
    }
    text_.append(label).append(kLabelWidth - std::min(label.size(), kLabelWidth - 1), ' ');
    addLine(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    label = {};
  } while (!text.empty());
}

void Listing::addLine(std::string_view text) {
  for (const unsigned char c : text) text_ += c < ' ' || c == 0x7f ? '?' : c;
  text_ += '\n';
}

void Listing::addEach(std::string_view label, const std::vector<std::string>& texts) {
  if (texts.empty()) add(label, "none");
  for (const std::string& text : texts) {
    add(label, text);
    label = {};
  }
}

std::string joined(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text.append(text.empty() ? "" : ", ").append(word);
  return words.empty() ? "none" : text;
}

std::string counted(std::uint64_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string sizeText(std::uint64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    ++prefix;
  }
  char text[32];
  std::snprintf(text, sizeof text, size == static_cast<int>(size) ? "%.0f %ciB" : "%.1f %ciB", size,
                *prefix);
  return text;
}

}  // namespace pyplex::tools
