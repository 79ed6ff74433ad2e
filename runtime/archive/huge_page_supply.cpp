#include "runtime/archive/huge_page_supply.h"

#include <cerrno>

#include "base/huge_pages.h"
#include "base/kernel_files.h"

namespace pyplex::archive {
namespace {

using base::kHugePageSize;

/// MADV_COLLAPSE would ignore the administrator's choice.
bool areHugePagesAllowed() {
  const std::string folder = "/sys/kernel/mm/transparent_hugepage/";
  return base::numberAfter(base::readKernelFile(folder + "hpage_pmd_size")) == kHugePageSize &&
         base::readKernelFile(folder + "enabled").find("[never]") == std::string::npos;
}

}  // namespace

HugePageSupply::HugePageSupply(int fd, std::uint64_t fileSize)
    : fd_(fd),
      pages_(fileSize >= kHugePageSize && areHugePagesAllowed() ? fileSize / kHugePageSize : 0) {}

void HugePageSupply::prepare(std::uint64_t offset, std::uint64_t size) {
  for (std::uint64_t i = offset / kHugePageSize;
       i < pages_.size() && i * kHugePageSize < offset + size; ++i) {
    std::call_once(pages_[i], [&] { addPage(i * kHugePageSize); });
  }
}

void HugePageSupply::addPage(std::uint64_t offset) noexcept {
  // glibc defines MADV_COLLAPSE only from 2.37.
  constexpr int kCollapse = 25;
  // The kernel wants one small page to be there already. Nothing has been written to it yet.
  if (hasFailed_ || pwrite(fd_, "", 1, static_cast<off_t>(offset)) != 1) return;
  // A shared mapping that a forked child had inherited would keep the file from being sealed.
  void* page = base::mapForHugePages(fd_, offset, kHugePageSize, PROT_READ);
  if (page == MAP_FAILED) return;
  // Linux 6.1 reports a failure for a mapping that has never been read.
  static_cast<void>(*static_cast<const volatile char*>(page));
  if (madvise(page, kHugePageSize, kCollapse) != 0 && (errno == ENOMEM || errno == EBUSY)) {
    hasFailed_ = true;
  }
  munmap(page, kHugePageSize);
}

}  // namespace pyplex::archive
