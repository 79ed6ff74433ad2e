// Model files: zip, zstd, and the layout inside them.
#include "runtime/archive/archive.h"

#include <pyplex/errors.h>

#include <optional>

#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {
namespace {

constexpr archive::Limits kLimits{.allowance = 2 << 20, .expansion = 10};

void checkRecords(const archive::Archive& archive) {
  std::uint64_t end = 0;
  for (const archive::Record& record : archive.records()) {
    const std::string path = "/" + record.name + "/";
    for (const std::string_view part : {"/../", "/./", "//", "\\"}) {
      require(path.find(part) == path.npos, "a record's path is plain, and stays in its folder");
    }
    require(archive.find(record.name) == &record, "a name leads to its own record");
    require(record.offset >= end && record.offset % archive::kAlignment == 0,
            "records are aligned, and do not overlap");
    end = record.offset + archive.read(record).size();
    archive.isWeights(record);
  }
}

}  // namespace

void testInput(std::string_view input) {
  std::optional<archive::Archive> archive;
  try {
    archive = archive::Archive::fromBytes(input, "input", kLimits);
  } catch (const PackageError& error) {
    const std::string_view message = error.what();
    return require(message.find("input") != message.npos, "an error names the file");
  }
  require(archive->file().size() <= kLimits.allowance + kLimits.expansion * input.size(),
          "an archive keeps within its limits");
  checkRecords(*archive);
  archive->pickles();
  archive->externModules();
}

}  // namespace pyplex::fuzz
