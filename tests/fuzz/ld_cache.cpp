// The cache that ldconfig writes. Its parser throws nothing.
#include "loader/link/ld_cache.h"

#include "loader/arch/arch.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {

void testInput(std::string_view input) {
  using namespace loader::detail;
  const Bytes file = std::as_bytes(std::span(input.data(), input.size()));
  for (const auto& [soname, path] : parseLdCache(file, kArch.cacheFlags, tunedFolders())) {
    for (const std::string& text : {soname, path}) {
      require(!text.empty() && text.find('\0') == text.npos, "a name is one C string");
      require(input.find(text + '\0') != input.npos, "a name ends within the file");
    }
  }
}

}  // namespace pyplex::fuzz
