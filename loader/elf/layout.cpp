#include "loader/elf/layout.h"

#include <sys/mman.h>

#include <algorithm>

#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

int protectionOf(const Elf64_Phdr& segment) {
  if ((segment.p_flags & PF_W) && (segment.p_flags & PF_X)) {
    throwFileError("it has a segment that is both writable and executable");
  }
  return (segment.p_flags & PF_R ? PROT_READ : 0) | (segment.p_flags & PF_W ? PROT_WRITE : 0) |
         (segment.p_flags & PF_X ? PROT_EXEC : 0);
}

[[noreturn]] void throwPageSize(std::uint64_t pageSize) {
  throwFileError(concat("it was linked for pages smaller than this system's; relink it with ",
                        "-Wl,-z,max-page-size=", std::to_string(pageSize)));
}

bool showSameFileBytes(const Region& a, const Region& b) {
  return !a.anonymous && !b.anonymous &&
         a.pages.start - a.fileOffset == b.pages.start - b.fileOffset;
}

// Read-only data joins the code beside it, which gives the layout of -z noseparate-code. A gap goes
// to the region before it: left unmapped it could be given to someone else, and PROT_NONE would
// cost a mapping.
void append(std::vector<Region>& regions, const Region& next, std::uint64_t pageSize) {
  if (regions.empty()) return regions.push_back(next);
  Region& last = regions.back();
  const int both = last.protection | next.protection;
  if (showSameFileBytes(last, next) &&
      (last.protection == next.protection || !(both & PROT_WRITE))) {
    last.pages.end = next.pages.end;
    last.protection = both;
    return;
  }
  const bool sharePage = next.pages.start < last.pages.end;
  if (sharePage && (!showSameFileBytes(last, next) || both != next.protection)) {
    throwPageSize(pageSize);
  }
  last.pages.end = next.pages.start;
  if (last.pages.size() == 0) regions.pop_back();
  regions.push_back(next);
}

void addSegment(Layout& layout, const Elf64_Phdr& segment, std::uint64_t pageSize) {
  const int protection = protectionOf(segment);
  const std::uint64_t fileEnd = segment.p_vaddr + segment.p_filesz;
  const std::uint64_t end = segment.p_vaddr + segment.p_memsz;
  // A segment with no contents may begin on the last page of the one before.
  const bool continuesPage = !layout.regions.empty() &&
                             segment.p_vaddr < layout.regions.back().pages.end &&
                             layout.regions.back().protection == protection;
  std::uint64_t mapped = alignDown(segment.p_vaddr, pageSize);
  if (segment.p_filesz != 0) {
    if ((segment.p_vaddr - segment.p_offset) % pageSize != 0) throwPageSize(pageSize);
    const AddressRange pages = {mapped, alignUp(fileEnd, pageSize)};
    append(layout.regions, {pages, protection, false, alignDown(segment.p_offset, pageSize)},
           pageSize);
    mapped = pages.end;
  } else if (continuesPage) {
    mapped = layout.regions.back().pages.end;
  }
  if (end > fileEnd && mapped > fileEnd) {
    if (!(protection & PROT_WRITE)) throwDamaged("a read-only segment has a zeroed part");
    layout.zeroed.push_back({fileEnd, std::min(end, mapped)});
  }
  if (end > mapped) {
    append(layout.regions, {{mapped, alignUp(end, pageSize)}, protection, true}, pageSize);
  }
}

}  // namespace

Layout planLayout(std::span<const Elf64_Phdr> segments, std::uint64_t pageSize) {
  Layout layout;
  layout.alignment = pageSize;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0) continue;
    layout.alignment = std::max<std::uint64_t>(layout.alignment, segment.p_align);
    addSegment(layout, segment, pageSize);
  }
  if (const Elf64_Phdr* relro = findSegment(segments, PT_GNU_RELRO)) {
    // A last page that is only partly covered also holds data that stays writable.
    layout.relro = {alignDown(relro->p_vaddr, pageSize),
                    alignDown(relro->p_vaddr + relro->p_memsz, pageSize)};
    if (!layout.extent().contains(layout.relro.start, layout.relro.size())) {
      throwDamaged("its RELRO segment lies outside its segments");
    }
  }
  return layout;
}

}  // namespace pyplex::loader::detail
