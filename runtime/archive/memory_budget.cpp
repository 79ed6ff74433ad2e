#include "runtime/archive/memory_budget.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/archive/refusal.h"

namespace pyplex::archive {
namespace {

/// The start of a file in /proc or /sys, after a newline. Just the newline if it cannot be read.
std::string readKernelFile(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  std::string text(8192, '\n');
  text.resize(1 + (file ? std::fread(&text[1], 1, text.size() - 1, file.get()) : 0));
  return text;
}

/// The number on the line that starts with `key`.
std::optional<std::uint64_t> numberAfter(const std::string& text, const std::string& key) {
  const std::size_t at = text.find("\n" + key);
  if (at == std::string::npos) return std::nullopt;
  const char* start = text.c_str() + at + 1 + key.size();
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(start, &end, 10);
  return end == start ? std::nullopt : std::optional(number);
}

/// A cgroup's limit, less what the kernel cannot reclaim from it.
std::uint64_t roomInGroup(const std::string& folder, const char* limitFile, const char* anonKey,
                          const char* sharedKey) {
  const auto limit = numberAfter(readKernelFile(folder + limitFile), "");
  if (!limit) return UINT64_MAX;
  const std::string stat = readKernelFile(folder + "/memory.stat");
  const std::uint64_t used =
      numberAfter(stat, anonKey).value_or(0) + numberAfter(stat, sharedKey).value_or(0);
  return *limit - std::min(*limit, used);
}

std::uint64_t roomInCgroups() {
  const std::string root = "/sys/fs/cgroup";
  std::uint64_t room =
      roomInGroup(root + "/memory", "/memory.limit_in_bytes", "total_rss ", "total_shmem ");

  const std::string groups = readKernelFile("/proc/self/cgroup");
  const std::string_view unified = "\n0::";
  std::string group;
  if (const std::size_t at = groups.find(unified); at != std::string::npos) {
    const std::size_t start = at + unified.size();
    group = groups.substr(start, groups.find('\n', start) - start);
  }
  while (true) {
    room = std::min(room, roomInGroup(root + group, "/memory.max", "anon ", "shmem "));
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return room;
    group.resize(slash);
  }
}

std::uint64_t availableMemory() {
  const std::string info = readKernelFile("/proc/meminfo");
  const auto freeKiB = numberAfter(info, "MemAvailable:");
  const std::uint64_t swapKiB = numberAfter(info, "SwapFree:").value_or(0);
  return std::min<std::uint64_t>(freeKiB ? (*freeKiB + swapKiB) << 10 : INT64_MAX, roomInCgroups());
}

std::string sizeText(std::uint64_t size) {
  if (size < (10 << 20)) return std::to_string(size) + " bytes";
  return std::to_string(size >> 20) + " MiB";
}

}  // namespace

MemoryBudget::MemoryBudget(const Limits& limits)
    : available_(std::min(limits.maxBytes, availableMemory())), plausible_(UINT64_MAX) {}

MemoryBudget::MemoryBudget(const Limits& limits, std::uint64_t packedSize) : MemoryBudget(limits) {
  packedSize_ = packedSize;
  if (std::uint64_t grown = 0; !__builtin_mul_overflow(packedSize, limits.expansion, &grown)) {
    plausible_ = saturatingAdd(limits.allowance, grown);
  }
}

void MemoryBudget::check(std::uint64_t size) const {
  if (size > plausible_) {
    throw Refusal("expands from " + sizeText(packedSize_) + " to at least " + sizeText(size) +
                  ", as a decompression bomb would. If it is a real model, load it uncompressed");
  }
  if (size > available_) {
    throw Refusal("needs at least " + sizeText(size) + " of memory, and only " +
                  sizeText(available_) + " is available");
  }
}

}  // namespace pyplex::archive
