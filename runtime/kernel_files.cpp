#include "runtime/kernel_files.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace pyplex::detail {
namespace {

/// A cgroup's limit, less what the kernel cannot reclaim from it.
std::uint64_t roomInGroup(const std::string& folder, const char* limitFile, const char* anonKey,
                          const char* sharedKey) {
  const auto limit = numberAfter(readKernelFile(folder + limitFile));
  if (!limit) return UINT64_MAX;
  const std::string stat = readKernelFile(folder + "/memory.stat");
  const std::uint64_t used =
      numberAfter(stat, anonKey).value_or(0) + numberAfter(stat, sharedKey).value_or(0);
  return *limit - std::min(*limit, used);
}

}  // namespace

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

std::vector<std::string> cgroupFolders(const std::string& controller) {
  const std::string root = "/sys/fs/cgroup";
  std::vector<std::string> folders{root + "/" + controller};

  const std::string groups = readKernelFile("/proc/self/cgroup");
  const std::string_view unified = "\n0::";
  std::string group;
  if (const std::size_t at = groups.find(unified); at != std::string::npos) {
    const std::size_t start = at + unified.size();
    group = groups.substr(start, groups.find('\n', start) - start);
  }
  while (true) {
    folders.push_back(root + group);
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return folders;
    group.resize(slash);
  }
}

std::uint64_t availableMemory() {
  const std::string info = readKernelFile("/proc/meminfo");
  const auto freeKiB = numberAfter(info, "MemAvailable:");
  const std::uint64_t swapKiB = numberAfter(info, "SwapFree:").value_or(0);
  std::uint64_t room = freeKiB ? (*freeKiB + swapKiB) << 10 : INT64_MAX;
  for (const std::string& folder : cgroupFolders("memory")) {
    room = std::min({room, roomInGroup(folder, "/memory.max", "anon ", "shmem "),
                     roomInGroup(folder, "/memory.limit_in_bytes", "total_rss ", "total_shmem ")});
  }
  return room;
}

}  // namespace pyplex::detail
