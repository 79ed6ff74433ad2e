// One memory file for each distinct content in the process. So two names for one model, or two
// copies of its file, keep one copy of its weights. Any thread may call these.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/archive/files.h"

namespace pyplex::archive {

/// What torch's allocator gives a storage, and what vectorised kernels like.
inline constexpr std::uint64_t kAlignment = 64;

using SharedFile = std::shared_ptr<const MemoryFile>;

/// Seals the file. Returns a live one with the same bytes in its place, if there is any.
SharedFile shareFile(MemoryFile file);

/// A sealed file of the parts in order, each at the next multiple of kAlignment. Nothing is copied
/// if a live file holds them already.
SharedFile shareBytes(std::string_view label, const std::vector<std::string_view>& parts);

}  // namespace pyplex::archive
