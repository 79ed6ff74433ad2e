#include "base/folders.h"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string_view>

namespace pyplex::base {

std::vector<std::string> namesIn(const std::filesystem::path& folder, std::error_code& error) {
  const auto close = [](DIR* stream) { ::closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(::opendir(folder.c_str()), close);
  std::vector<std::string> names;
  while (stream) {
    errno = 0;  // readdir returns null both at the end and on an error
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  error.assign(errno, std::generic_category());
  if (error) return {};
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace pyplex::base
