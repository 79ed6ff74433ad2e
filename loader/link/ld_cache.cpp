// The file is a header, an array of entries and their strings. Before glibc 2.32, ldconfig put a
// table in an older format in front of all that, which we skip.
#include "loader/link/ld_cache.h"

#include <gnu/libc-version.h>

#include <climits>
#include <cstring>
#include <memory>

#include "loader/arch/arch.h"
#include "loader/support/errors.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

constexpr std::string_view kOldMagic = "ld.so-1.7.0";
constexpr std::size_t kOldHeaderSize = 16;
constexpr std::size_t kOldEntrySize = 12;
constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
constexpr std::size_t kHeaderSize = 48;

struct Entry {
  std::uint32_t flags;
  std::uint32_t soname;  // these two are offsets from the header
  std::uint32_t path;
  std::uint32_t unused;
  std::uint64_t cpuFeatures;
};

template <typename T>
T readAt(std::string_view file, std::size_t offset) {
  T value;
  std::memcpy(&value, file.data() + offset, sizeof value);
  return value;
}

std::string_view stringAt(std::string_view file, std::size_t offset) {
  if (offset >= file.size()) return {};
  const std::string_view text = file.substr(offset, PATH_MAX);
  const std::size_t end = text.find('\0');
  return end == text.npos ? std::string_view() : text.substr(0, end);
}

std::string_view skipOldTable(std::string_view file) {
  if (!file.starts_with(kOldMagic) || file.size() < kOldHeaderSize) return file;
  const std::size_t count = readAt<std::uint32_t>(file, kOldHeaderSize - 4);
  const std::size_t end = alignUp(kOldHeaderSize + count * kOldEntrySize, alignof(Entry));
  return end <= file.size() ? file.substr(end) : std::string_view();
}

// The place in `tuned` of the folder that holds this library, or one beyond the last for none.
std::size_t rankOf(std::string_view path, std::span<const char* const> tuned) {
  std::size_t rank = 0;
  while (rank < tuned.size() &&
         path.find(concat("/glibc-hwcaps/", tuned[rank], "/")) == path.npos) {
    ++rank;
  }
  return rank;
}

struct Snapshot {
  struct stat status;
  LdCache entries;
};

bool isSameFile(const struct stat& a, const struct stat& b) {
  return a.st_ino == b.st_ino && a.st_size == b.st_size && a.st_mtim.tv_sec == b.st_mtim.tv_sec &&
         a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

LdCache parseLdCache(Bytes bytes, std::uint32_t flags, std::span<const char* const> tuned) {
  const std::string_view file =
      skipOldTable({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  if (!file.starts_with(kMagic) || file.size() < kHeaderSize) return {};
  const std::size_t count = readAt<std::uint32_t>(file, kMagic.size());
  if (count > (file.size() - kHeaderSize) / sizeof(Entry)) return {};
  LdCache cache;
  for (std::size_t i = 0; i < count; ++i) {
    const auto entry = readAt<Entry>(file, kHeaderSize + i * sizeof(Entry));
    if (entry.flags != flags) continue;
    const std::string_view soname = stringAt(file, entry.soname);
    const std::string_view path = stringAt(file, entry.path);
    if (soname.empty() || path.empty()) continue;
    if (entry.cpuFeatures == 0) {
      cache.emplace(soname, path);
    } else if (const std::size_t rank = rankOf(path, tuned); rank < tuned.size()) {
      std::string& best = cache[std::string(soname)];
      if (rank < rankOf(best, tuned)) best = path;
    }
  }
  return cache;
}

std::span<const char* const> tunedFolders() {
  if (strverscmp(gnu_get_libc_version(), "2.33") < 0) return {};
  return kArch.tunedFolders();
}

std::string findInSystemCache(const std::string& soname) {
  const auto file = base::FileDescriptor::openForReading("/etc/ld.so.cache");
  if (!file) return {};
  const struct stat status = regularFileStatus(file);

  auto& latest = immortal<std::shared_ptr<const Snapshot>>();
  std::unique_lock lock(processMutex());
  std::shared_ptr<const Snapshot> cache = latest;
  lock.unlock();
  if (!cache || !isSameFile(cache->status, status)) {
    cache = std::make_shared<Snapshot>(Snapshot{
        status, parseLdCache(Mapping::ofFile(file).bytes(), kArch.cacheFlags, tunedFolders())});
    lock.lock();
    latest = cache;
    lock.unlock();
  }
  const auto found = cache->entries.find(soname);
  return found == cache->entries.end() ? std::string() : found->second;
}

}  // namespace pyplex::loader::detail
