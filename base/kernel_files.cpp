#include "base/kernel_files.h"

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace pyplex::base {

std::string readKernelFile(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  std::string text(8192, '\n');
  text.resize(1 + (file ? std::fread(&text[1], 1, text.size() - 1, file.get()) : 0));
  return text;
}

std::optional<std::uint64_t> numberAfter(const std::string& text, const std::string& key) {
  const std::size_t at = text.find("\n" + key);
  if (at == std::string::npos) return std::nullopt;
  const char* start = text.c_str() + at + 1 + key.size();
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(start, &end, 10);
  return end == start ? std::nullopt : std::optional(number);
}

}  // namespace pyplex::base
