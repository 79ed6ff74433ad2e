#include "runtime/archive/memory_budget.h"

#include <algorithm>
#include <string>

#include "base/cgroup.h"
#include "runtime/archive/format_error.h"

namespace pyplex::archive {
namespace {

std::string sizeText(std::uint64_t size) {
  if (size < (10 << 20)) return std::to_string(size) + " bytes";
  return std::to_string(size >> 20) + " MiB";
}

}  // namespace

MemoryBudget::MemoryBudget(const Limits& limits)
    : available_(std::min(limits.maxBytes, base::availableMemory())), plausible_(UINT64_MAX) {}

MemoryBudget::MemoryBudget(const Limits& limits, std::uint64_t packedSize) : MemoryBudget(limits) {
  packedSize_ = packedSize;
  if (std::uint64_t grown = 0; !__builtin_mul_overflow(packedSize, limits.expansion, &grown)) {
    plausible_ = saturatingAdd(limits.allowance, grown);
  }
}

void MemoryBudget::check(std::uint64_t size, std::uint64_t working) const {
  if (size > plausible_) {
    throw FormatError(
        "expands from " + sizeText(packedSize_) + " to at least " + sizeText(size) +
        ", as a decompression bomb would. If it is a real model, load it uncompressed");
  }
  if (const std::uint64_t needed = saturatingAdd(size, working); needed > available_) {
    throw FormatError("needs at least " + sizeText(needed) + " of memory, and only " +
                      sizeText(available_) + " is available");
  }
}

}  // namespace pyplex::archive
