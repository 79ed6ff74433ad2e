// All that the loader reads of a library before any of its code runs.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "loader/arch/arch.h"
#include "loader/elf/dynamic_table.h"
#include "loader/elf/layout.h"
#include "loader/support/errors.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {
namespace {

using namespace loader::detail;

/// A lookup may walk a whole table, so without a bound a long input would take quadratic time.
constexpr std::size_t kMaxLookups = 48;
constexpr std::uint32_t kAarch64Features = 0xc0000000;

template <typename Step>
void unlessRefused(Step step) {
  try {
    step();
  } catch (const FileError&) {
  }
}

template <typename T>
std::span<const T> someOf(std::span<const T> table) {
  requireReadable(table.data(), table.size_bytes());
  return table.first(std::min(table.size(), kMaxLookups));
}

void checkString(const char* text) {
  if (text) requireReadable(text, std::strlen(text) + 1);
}

const Region& regionAt(const Layout& layout, std::uint64_t address) {
  const auto found = std::find_if(layout.regions.begin(), layout.regions.end(), [&](auto& region) {
    return address >= region.pages.start && address < region.pages.end;
  });
  require(found != layout.regions.end(), "every byte of a segment is mapped");
  return *found;
}

void checkSegment(const Layout& layout, const Elf64_Phdr& segment) {
  const int wanted = (segment.p_flags & PF_R ? PROT_READ : 0) |
                     (segment.p_flags & PF_W ? PROT_WRITE : 0) |
                     (segment.p_flags & PF_X ? PROT_EXEC : 0);
  for (const std::uint64_t offset :
       {std::uint64_t{0}, segment.p_filesz - 1, segment.p_filesz, segment.p_memsz - 1}) {
    if (offset >= segment.p_memsz) continue;
    const std::uint64_t address = segment.p_vaddr + offset;
    const Region& region = regionAt(layout, address);
    const bool cleared = std::any_of(layout.zeroed.begin(), layout.zeroed.end(), [&](auto range) {
      return address >= range.start && address < range.end;
    });
    require((region.protection & wanted) == wanted, "a segment has the access that it asks for");
    if (offset >= segment.p_filesz) {
      require(region.anonymous || cleared, "what follows a segment's contents is zero");
    } else {
      require(!region.anonymous && !cleared &&
                  region.fileOffset + (address - region.pages.start) == segment.p_offset + offset,
              "a segment shows its own part of the file");
    }
  }
}

void checkLayout(const Segments& segments, std::uint64_t fileSize, std::uint64_t pageSize) {
  const Layout layout = planLayout(segments, pageSize);
  std::uint64_t end = layout.extent().start;
  for (const Region& region : layout.regions) {
    require(region.pages.start == end && region.pages.end > end, "regions follow one another");
    require((end | region.pages.end | region.fileOffset) % pageSize == 0, "regions are in pages");
    require(!(region.protection & PROT_WRITE) || !(region.protection & PROT_EXEC),
            "no page is writable and executable");
    end = region.pages.end;
  }
  for (const AddressRange& range : layout.zeroed) {
    const Region& region = regionAt(layout, range.start);
    require(region.pages.contains(range.start, range.size()) && (region.protection & PROT_WRITE),
            "what is cleared is writable");
    require(region.anonymous ||
                region.fileOffset + (range.end - region.pages.start) <= alignUp(fileSize, pageSize),
            "what is cleared lies in a page that the file has");
  }
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD) checkSegment(layout, segment);
  }
}

void lookUp(const SymbolTable& symbols, std::size_t index) {
  using Purpose = SymbolQuery::Purpose;
  SymbolQuery query = symbols.queryFor(index);
  query.describe();
  for (const Purpose purpose : {Purpose::Relocation, Purpose::Dlvsym, Purpose::Dlsym}) {
    query.purpose = purpose;
    if (purpose == Purpose::Dlsym) query.version = nullptr;
    const Elf64_Sym* found = symbols.find(query);
    require(!found || std::strcmp(symbols.string(found->st_name), query.name) == 0,
            "a lookup finds the name that it was given");
  }
}

void checkDynamicTable(const DynamicTable& dynamic) {
  const SymbolTable& symbols = dynamic.symbols;
  for (const char* text : {dynamic.soname, dynamic.rpath, dynamic.runpath}) checkString(text);
  for (const char* text : dynamic.needed) checkString(text);
  for (const Version& version : someOf<Version>(symbols.versions)) {
    checkString(version.file);
    if (version.name) symbols.satisfies(version.name);
  }
  someOf(dynamic.initArray);
  someOf(dynamic.finiArray);
  someOf(dynamic.packedRelocations);
  if (const Elf64_Sym* symbol = symbols.findByAddress(dynamic.init)) {
    checkString(symbols.string(symbol->st_name));
  }

  unlessRefused([&] {
    const std::size_t count = std::min(symbols.hashedCount(), kMaxLookups);
    for (std::size_t index = 0; index < count; ++index) lookUp(symbols, index);
  });
  for (const auto table : {dynamic.relocations, dynamic.pltRelocations}) {
    for (const Elf64_Rela& entry : someOf(table)) lookUp(symbols, ELF64_R_SYM(entry.r_info));
  }
}

}  // namespace

void testInput(std::string_view input) {
  const Bytes file = std::as_bytes(std::span(input.data(), input.size()));
  someOf(findFullSymbolTable(file));
  unlessRefused([&] {
    const Segments segments = parseSegmentsOfFile(file, kArch.machine);
    for (const std::uint64_t pageSize : {0x1000, 0x10000}) {
      unlessRefused([&] { checkLayout(segments, file.size(), pageSize); });
    }
    const ImageView image = ImageView::ofFile(file, segments);
    gnuProperty(image, kAarch64Features);
    if (const Elf64_Phdr* tls = findSegment(segments, PT_TLS)) {
      someOf(image.table<std::byte>(tls->p_vaddr, tls->p_filesz, "TLS template"));
    }
    checkDynamicTable(parseDynamicTable(image));
  });
}

}  // namespace pyplex::fuzz
