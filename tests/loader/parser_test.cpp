// The parsers and the planning of mappings, on their own.
#include <sys/mman.h>

#include <cstring>
#include <random>

#include "loader/elf/layout.h"
#include "loader/link/ld_cache.h"
#include "loader/support/errors.h"
#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

using namespace detail;

Elf64_Phdr segment(std::uint32_t flags, std::uint64_t offset, std::uint64_t address,
                   std::uint64_t fileSize, std::uint64_t zeros = 0) {
  return {PT_LOAD, flags, offset, address, address, fileSize, fileSize + zeros, 0x1000};
}

std::string describe(const Segments& segments, std::uint64_t pageSize) try {
  const Layout layout = planLayout(segments, pageSize);
  std::string text;
  for (const Region& region : layout.regions) {
    text +=
        concat(hexadecimal(region.pages.start), "-", hexadecimal(region.pages.end), " r",
               region.protection & PROT_WRITE ? "w" : "", region.protection & PROT_EXEC ? "x" : "",
               " ", region.anonymous ? "zeros" : hexadecimal(region.fileOffset), "; ");
  }
  for (const AddressRange& range : layout.zeroed) {
    text += concat("clear ", hexadecimal(range.start), "-", hexadecimal(range.end), "; ");
  }
  return text + "relro " + hexadecimal(layout.relro.size());
} catch (const FileError& error) {
  return error.what();
}

TEST(Layout, MergesCodeWithReadOnlyData) {
  const Segments segments = {
      segment(PF_R, 0, 0, 0x800), segment(PF_R | PF_X, 0x1000, 0x1000, 0x1800),
      segment(PF_R, 0x3000, 0x3000, 0x100), segment(PF_R | PF_W, 0x3e00, 0x4e00, 0x300, 0x2000)};
  EXPECT_EQ(describe(segments, 0x1000),
            "0x0-0x4000 rx 0x0; 0x4000-0x6000 rw 0x3000; 0x6000-0x8000 rw zeros; "
            "clear 0x5100-0x6000; relro 0x0");
  EXPECT_TRUE(mentions(describe(segments, 0x4000), {"max-page-size=16384"}));
}

TEST(Layout, LeavesNoGapWithAnyPageSize) {
  const Segments segments = {segment(PF_R | PF_X, 0, 0, 0x1234),
                             segment(PF_R | PF_W, 0xfd00, 0x1fd00, 0x400, 0x5000),
                             {PT_GNU_RELRO, PF_R, 0xfd00, 0x1fd00, 0x1fd00, 0x300, 0x300, 1}};
  EXPECT_EQ(describe(segments, 0x1000),
            "0x0-0x1f000 rx 0x0; 0x1f000-0x21000 rw 0xf000; 0x21000-0x26000 rw zeros; "
            "clear 0x20100-0x21000; relro 0x1000");
  EXPECT_EQ(describe(segments, 0x4000),
            "0x0-0x1c000 rx 0x0; 0x1c000-0x24000 rw 0xc000; 0x24000-0x28000 rw zeros; "
            "clear 0x20100-0x24000; relro 0x4000");
  EXPECT_EQ(describe(segments, 0x10000),
            "0x0-0x10000 rx 0x0; 0x10000-0x30000 rw 0x0; clear 0x20100-0x25100; relro 0x10000");
}

TEST(Layout, NeverMakesAPageWritableAndExecutable) {
  EXPECT_TRUE(mentions(describe({segment(PF_R | PF_W | PF_X, 0, 0, 8)}, 0x1000),
                       {"both writable and executable"}));
  EXPECT_TRUE(mentions(
      describe({segment(PF_R | PF_X, 0, 0, 8), segment(PF_R | PF_W, 0x1000, 0x1000, 8)}, 0x10000),
      {"max-page-size=65536"}));
}

// Everything that loading does with a file before any of its code runs.
void inspect(const std::string& contents) {
  const Segments segments = parseSegmentsOfFile(bytesOf(contents), kArch.machine);
  planLayout(segments, 0x1000);
  const ImageView image = ImageView::ofFile(bytesOf(contents), segments);
  gnuProperty(image, 0xc0000000);
  const DynamicTable dynamic = parseDynamicTable(image);
  dynamic.symbols.findByAddress(0x1000);
  for (const Elf64_Rela& relocation : dynamic.relocations) {
    dynamic.symbols.find(dynamic.symbols.queryFor(ELF64_R_SYM(relocation.r_info)));
  }
}

TEST(ElfParser, RefusesOrSurvivesDamage) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  int refused = 0;
  for (const std::string& variant : variants()) {
    const ParsedFile file(fixture("provider", variant));
    const std::size_t dynamic = findSegment(file.segments, PT_DYNAMIC)->p_offset;
    for (int turn = 0; turn < 300; ++turn) {
      std::string damaged = file.contents;
      for (int i = 0; i < 4; ++i) {
        damaged[i == 0 ? dynamic + random() % 400 : random() % 3000] = static_cast<char>(random());
      }
      try {
        inspect(damaged);
      } catch (const FileError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(ElfParser, FindsEverySymbolByItsStoredHash) {
  for (const std::string& variant : variants()) {
    const ParsedFile file(fixture("provider", variant));
    const SymbolTable& symbols = file.dynamic.symbols;
    ASSERT_GT(symbols.hashedCount(), 15U);
    for (std::size_t i = 1; i < symbols.hashedCount(); ++i) {
      const SymbolQuery query = symbols.queryFor(i);
      EXPECT_EQ(query.hash, gnuHash(query.name)) << variant << " " << query.name;
    }
  }
}

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string sampleCache() {
  constexpr std::uint32_t kStrings = 48 + 4 * 24;
  const auto entry = [](std::uint32_t flags, std::uint32_t path, std::uint64_t cpuFeatures) {
    return raw(flags) + raw(kStrings) + raw(kStrings + path) + raw(0U) + raw(cpuFeatures);
  };
  return "glibc-ld.so.cache1.1" + raw(4U) + std::string(24, '\0') + entry(3, 8, 0) +
         entry(0x303, 8, std::uint64_t{1} << 62) + entry(0x303, 99999, 0) + entry(0x303, 15, 0) +
         std::string("libz.so\0/wrong\0/lib/libz.so\0", 28);
}

TEST(LdCache, TakesTheEntryThatSuitsEveryCpuOfThisArchitecture) {
  const LdCache expected = {{"libz.so", "/lib/libz.so"}};
  EXPECT_EQ(parseLdCache(bytesOf(sampleCache()), 0x303), expected);
  const std::string oldTable = std::string("ld.so-1.7.0\0", 12) + raw(1U) + std::string(16, '\0');
  EXPECT_EQ(parseLdCache(bytesOf(oldTable + sampleCache()), 0x303), expected);
}

TEST(LdCache, PrefersTheBestTunedCopyThatSuitsTheCpu) {
  const std::vector<std::string> paths = {"/glibc-hwcaps/v2/z", "/glibc-hwcaps/v4/z",
                                          "/glibc-hwcaps/v3/z", "/z"};
  constexpr std::uint32_t kStrings = 48 + 4 * 24;
  std::string entries, strings("z", 2);
  for (const std::string& path : paths) {
    entries += raw(0x303U) + raw(kStrings) + raw<std::uint32_t>(kStrings + strings.size()) +
               raw(0U) + raw(std::uint64_t{path != "/z"} << 62);
    strings += path + '\0';
  }
  const std::string cache =
      "glibc-ld.so.cache1.1" + raw(4U) + std::string(24, '\0') + entries + strings;
  const char* const tuned[] = {"v3", "v2"};
  EXPECT_EQ(parseLdCache(bytesOf(cache), 0x303, tuned).at("z"), "/glibc-hwcaps/v3/z");
  EXPECT_EQ(parseLdCache(bytesOf(cache), 0x303).at("z"), "/z");
}

TEST(LdCache, FindsNothingInATruncatedFile) {
  const std::string cache = sampleCache();
  for (std::size_t size = 0; size < cache.size(); ++size) {
    EXPECT_TRUE(parseLdCache(bytesOf(cache.substr(0, size)), 0x303).empty()) << size;
  }
}

}  // namespace
}  // namespace pyplex::loader::test
