#include "runtime/archive/shared_files.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace pyplex::archive {
namespace {

struct LiveFiles {
  /// Guards `files`. No file is read, and no other lock is taken, under it.
  std::mutex mutex;
  std::vector<std::weak_ptr<const MemoryFile>> files;
};

LiveFiles& liveFiles() {
  static LiveFiles& all = *new LiveFiles;
  return all;
}

/// The first live file of this size that `matches`. If there is none, it returns `fresh`, which
/// becomes a live file unless it is null.
template <typename Matches>
SharedFile findOrAdd(std::uint64_t size, Matches matches, SharedFile fresh) {
  LiveFiles& live = liveFiles();
  std::vector<SharedFile> compared;
  for (;;) {
    SharedFile next;
    {
      const std::lock_guard lock(live.mutex);
      std::erase_if(live.files, [](const auto& file) { return file.expired(); });
      for (auto at = live.files.begin(); at != live.files.end() && !next; ++at) {
        SharedFile file = at->lock();
        if (file && file->size() == size && std::ranges::count(compared, file) == 0) next = file;
      }
      if (!next) {
        if (fresh) live.files.push_back(fresh);
        return fresh;
      }
    }
    if (matches(*next)) return next;
    compared.push_back(std::move(next));
  }
}

bool holdsAt(const MemoryFile& file, std::uint64_t offset, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kBlockSize) {
    const std::string_view block = bytes.substr(at, kBlockSize);
    if (file.read(offset + at, block.size()) != block) return false;
  }
  return true;
}

}  // namespace

SharedFile shareFile(MemoryFile file) {
  file.seal();
  const auto fresh = std::make_shared<const MemoryFile>(std::move(file));
  const std::uint64_t size = fresh->size();
  const auto isEqual = [&](const MemoryFile& other) {
    for (std::uint64_t at = 0; at < size; at += kBlockSize) {
      const std::size_t count = std::min<std::uint64_t>(kBlockSize, size - at);
      if (!holdsAt(other, at, fresh->read(at, count))) return false;
    }
    return true;
  };
  return findOrAdd(size, isEqual, fresh);
}

SharedFile shareBytes(std::string_view label, const std::vector<std::string_view>& parts) {
  std::vector<std::uint64_t> offsets;
  std::uint64_t size = 0;
  for (const std::string_view part : parts) {
    offsets.push_back(size);
    size += (part.size() + kAlignment - 1) / kAlignment * kAlignment;
  }
  const auto holdsParts = [&](const MemoryFile& file) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!holdsAt(file, offsets[i], parts[i])) return false;
    }
    return true;
  };
  if (SharedFile found = findOrAdd(size, holdsParts, nullptr)) return found;

  MemoryFile file = MemoryFile::forWeights(label, size);
  for (std::size_t i = 0; i < parts.size(); ++i) file.write(offsets[i], parts[i]);
  return shareFile(std::move(file));
}

}  // namespace pyplex::archive
