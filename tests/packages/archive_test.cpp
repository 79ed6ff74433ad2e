// Reading and refusing model files, with no interpreter.
#include "runtime/archive/archive.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <thread>

#include "tests/packages/support.h"

namespace pyplex::testing {
namespace {

using archive::Archive;
using Names = std::vector<std::string>;

std::map<std::string, std::string> contents(const Archive& archive) {
  std::map<std::string, std::string> result;
  for (const archive::Record& record : archive.records()) {
    EXPECT_EQ(record.offset % 64, 0u) << record.name;
    if (record.name != ".data/serialization_id") result[record.name] = archive.read(record);
  }
  return result;
}

Archive open(const std::string& name) { return Archive::fromPath(modelPath(name)); }

::testing::AssertionResult refusesBytes(std::string_view bytes, const std::string& cause,
                                        const archive::Limits& limits = {}) {
  return failsSaying([&] { Archive::fromBytes(bytes, "upload", limits); }, {"upload", cause});
}

/// Lowers one of the process's limits for as long as it lives.
class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t limit) : resource_(resource) {
    EXPECT_EQ(::getrlimit(resource, &original_), 0);
    const rlimit low{limit, original_.rlim_max};
    EXPECT_EQ(::setrlimit(resource, &low), 0);
  }
  LoweredLimit(const LoweredLimit&) = delete;
  ~LoweredLimit() { ::setrlimit(resource_, &original_); }

 private:
  int resource_;
  rlimit original_{};
};

TEST(Archive, EveryFormGivesTheSameAlignedRecords) {
  const auto original = contents(open("mlp.pt"));
  ASSERT_TRUE(original.contains("model/model.pkl"));
  for (const char* name : {"deflated.pt", "unaligned.pt", "rootless.pt", "wrapped.pt",
                           "no_checksums.pt", "unzipped", "unzipped/mlp", "unzipped/mlp/"}) {
    EXPECT_EQ(contents(open(name)), original) << name;
  }

  const std::string bytes = readFile(modelPath("mlp.pt"));
  const std::string forms[] = {bytes, compressed(bytes), compressed(bytes, false),
                               compressed(bytes.substr(0, 100)) + compressed(bytes.substr(100)),
                               compressed(readFile(modelPath("deflated.pt")))};
  for (const std::string& form : forms) {
    EXPECT_EQ(contents(Archive::fromBytes(form, "form")), original) << &form - forms;
  }
}

TEST(Archive, TellsKindsApartAndFindsTheirWeights) {
  const std::pair<const char*, PackageKind> files[] = {
      {"heavy.pt", PackageKind::TorchPackage},
      {"heavy_hybrid.pt", PackageKind::TorchPackage},
      {"heavy_scripted.pt", PackageKind::TorchScript},
      {"heavy.pt2", PackageKind::ExportedProgram},
      {"heavy_first_format.pt2", PackageKind::ExportedProgram}};
  for (const auto& [name, kind] : files) {
    const Archive archive = open(name);
    EXPECT_EQ(archive.kind(), kind) << name;
    std::uint64_t weights = 0;
    for (const auto& record : archive.records()) weights += archive.isWeights(record) * record.size;
    EXPECT_EQ(weights / kMiB, kHeavyBytes / kMiB) << name;
  }
}

TEST(Archive, ListsPicklesAndExternModules) {
  EXPECT_EQ(open("assorted.pt").pickles(),
            (Names{"deep.inside/tensors", "noisy/noisy.pkl", "numbers/0.pkl", "numbers/1.pkl",
                   "numbers/2.pkl", "numbers/3.pkl"}));
  EXPECT_EQ(open("hybrid.pt").pickles(), Names{"model/model.pkl"});
  EXPECT_EQ(open("scripted.pt").pickles(), Names{});
  EXPECT_EQ(open("needy.pt").externModules(), Names{"not_installed_anywhere"});
}

TEST(Archive, NothingCanChangeItsCopy) {
  const Archive archive = open("mlp.pt");
  const int fd = archive.file().fd();
  EXPECT_EQ(::pwrite(fd, "x", 1, 0), -1);
  EXPECT_EQ(::ftruncate(fd, 0), -1);
  EXPECT_EQ(::mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
}

TEST(Archive, ErrorsNameTheFileAndTheCause) {
  const std::pair<const char*, const char*> files[] = {
      {"missing.pt", "does not exist"},
      {"mlp.pt/inside", "Not a directory"},
      {"empty.pt", "is empty"},
      {"truncated.pt", "is truncated"},
      {"flipped.pt", "'mlp/.data/0.storage' does not match its checksum"},
      {"flipped_deflated.pt", "is corrupt"},
      {"pointer.pt", "is a Git LFS pointer"},
      {"state_dict.pt", "is a state_dict"},
      {"old_state_dict.pt", "is a state_dict"},
      {"weights.safetensors", "is a safetensors file"},
      {"page.pt", "is a web page"},
      {"plain.pkl", "is a plain pickle"},
      {"mlp.pt.gz", "gzip"},
      {"noise.pt", "is not a torch.package"},
      {"pipe.pt", "neither a regular file nor a folder"},
      {"photos.zip", "holds no torch.package"},
      {"no_program.pt2", "holds no exported program"},
      {"twice.pt", "'model/model.pkl' twice"},
      {"two_models.pt", "several models"},
      {"big_endian.pt", "big-endian"},
      {"no_version.pt", "is incomplete"},
      {"bomb.pt", "decompression bomb"},
      {"understated.pt", "the size it claims"},
      {"overstated.pt", "the size it claims"},
      {"past_the_end.pt", "impossible size"},
      {"overlapping.pt", "overlaps"},
      {"encrypted.pt", "is encrypted"},
      {"escaping_link", "a link that leaves its folder"},
      {"with_pipe", "not a regular file"},
      {"empty_folder", "holds no unzipped torch.package"},
      {"hugging_face", "Hugging Face"}};
  for (const auto& [name, cause] : files) {
    const std::string path = modelPath(name);
    EXPECT_TRUE(failsSaying([&] { Archive::fromPath(path); }, {path, cause})) << name;
  }
  EXPECT_EQ(bytesInMemoryFiles(), 0);
}

TEST(Archive, FindsAFlippedBitAnywhereInALargeStorage) {
  std::string bytes = readFile(modelPath("heavy.pt"));
  for (const std::int64_t offset : {kMiB, kHeavyBytes / 2, kHeavyBytes - 1}) {
    bytes[offset] ^= 1;
    EXPECT_TRUE(refusesBytes(bytes, "checksum")) << offset;
    bytes[offset] ^= 1;
  }
}

TEST(Archive, RefusesEveryTruncation) {
  const std::string plain = readFile(modelPath("only_pickle.pt"));
  for (const std::string& bytes : {plain, compressed(plain)}) {
    for (std::size_t size = 4; size < bytes.size(); ++size) {
      ASSERT_TRUE(refusesBytes(bytes.substr(0, size), "is truncated")) << size;
    }
  }
}

TEST(Archive, NoDamagedByteChangesARecordUnnoticed) {
  for (const char* name : {"only_pickle.pt", "deflated.pt"}) {
    std::string bytes = readFile(modelPath(name));
    const auto original = contents(Archive::fromBytes(bytes, name));
    for (char& byte : bytes) {
      byte = static_cast<char>(~byte);
      try {
        const auto damaged = contents(Archive::fromBytes(bytes, name));
        ASSERT_TRUE(damaged == original) << name << " at " << &byte - bytes.data();
      } catch (const PackageError&) {
      }
      byte = static_cast<char>(~byte);
    }
  }
}

TEST(Archive, RefusesBadZstdStreams) {
  const std::string good = readFile(modelPath("mlp.pt"));
  std::string damaged = compressed(good);
  damaged.back() ^= 1;
  EXPECT_TRUE(refusesBytes(damaged, "is corrupt"));
  EXPECT_TRUE(refusesBytes(compressed(""), "is empty"));
  EXPECT_TRUE(refusesBytes(compressed(readFile(modelPath("flipped.pt"))), "checksum"));
  EXPECT_TRUE(refusesBytes(compressed(readFile(modelPath("state_dict.pt"))), "state_dict"));

  const std::string padded = good + std::string(8 * kMiB, '\0');
  for (const bool declareSize : {true, false}) {
    EXPECT_TRUE(refusesBytes(compressed(padded, declareSize), "bomb", {.allowance = kMiB}));
  }
}

TEST(Archive, RefusesWhatDoesNotFitInMemory) {
  for (const char* name : {"mlp.pt", "unzipped"}) {
    EXPECT_TRUE(failsSaying([&] { Archive::fromPath(modelPath(name), {.maxBytes = 1000}); },
                            {name, "only 1000 bytes is available"}));
  }
}

TEST(Archive, CountsTheWindowOfZstd) {
  const std::string plain = readFile(modelPath("heavy.pt"));
  const archive::Limits limits{.maxBytes = plain.size() + 4096};
  EXPECT_NO_THROW(Archive::fromBytes(plain, "heavy", limits));
  EXPECT_TRUE(refusesBytes(compressed(plain), "is available", limits));
}

TEST(Archive, RefusesAHugeListOfExternModules) {
  EXPECT_TRUE(failsSaying([] { open("many_externs"); }, {"extern modules is over 1 MiB"}));
}

TEST(Archive, ALimitOnFileSizeIsAnErrorAndNotASignal) {
  const LoweredLimit limit(RLIMIT_FSIZE, kMiB);
  EXPECT_TRUE(failsSaying([] { open("heavy.pt"); }, {"heavy.pt", "ulimit -f"}));
}

// One cap is on the heap and one on memory files, so together they bound the work as well. A reader
// that reached either would give another cause.
TEST(Archive, RefusesBombsAndEscapesUnderACapOnMemory) {
  const std::string crowded = compressed(readFile(modelPath("crowded.pt")));
  const std::int64_t mapped = std::stoll(readFile("/proc/self/statm")) * ::getpagesize();
  const LoweredLimit heap(RLIMIT_AS, mapped + 32 * kMiB);
  const LoweredLimit files(RLIMIT_FSIZE, 32 * kMiB);
  constexpr archive::Limits kLimits{.allowance = 16 * kMiB};

  const std::pair<const char*, const char*> causes[] = {
      {"gibibyte.pt", "decompression bomb"},
      {"hidden_gibibyte.pt", "the size it claims"},
      {"largest_size.pt", "decompression bomb"},
      {"sizes_that_wrap.pt", "decompression bomb"},
      {"absurd_stored.pt", "decompression bomb"},
      {"absurd_count.pt", "is corrupt"},
      {"endless.pt.zst", "decompression bomb"},
      {"absurd_size.pt.zst", "decompression bomb"},
      // zstd reserves the whole window at once, though it touches only what it fills.
      {"wide_window.pt.zst", "out of memory"},
      {"escaping.pt", "a path that leaves its folder"},
      {"escaping_backslashes.pt", "a path that leaves its folder"},
      {"escaping_late.pt", "a path that leaves its folder"},
      {"absolute.pt", "a path that leaves its folder"}};
  for (const auto& [name, cause] : causes) {
    const std::string path = modelPath(name);
    EXPECT_TRUE(failsSaying([&] { Archive::fromPath(path, kLimits); }, {path, cause}));
  }
  // Its records are all empty, and it is their directory that is huge.
  EXPECT_TRUE(refusesBytes(crowded, "decompression bomb", kLimits));
  EXPECT_EQ(bytesInMemoryFiles(), 0);
}

TEST(Archive, DecompressingNeverHoldsTheWeightsTwice) {
  const std::string bytes = compressed(readFile(modelPath("heavy.pt")));
  std::atomic<bool> done = false;
  std::int64_t peak = 0;
  std::thread watcher([&] {
    while (!done) {
      // In this order, bytes that move between the two readings are missed, not counted twice.
      const std::int64_t unpacked = bytesInMemoryFiles("heavy");
      peak = std::max(peak, unpacked + bytesInMemoryFiles("scratch"));
    }
  });
  const Archive archive = Archive::fromBytes(bytes, "heavy");
  done = true;
  watcher.join();
  EXPECT_LE(peak, kHeavyBytes * 1.1);
  EXPECT_EQ(bytesInMemoryFiles() / kMiB, kHeavyBytes / kMiB);
}

}  // namespace
}  // namespace pyplex::testing
