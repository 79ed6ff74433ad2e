// A memory file that is large enough for huge pages behaves as a small one does.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>

#include "base/huge_pages.h"
#include "base/kernel_files.h"
#include "base/parallel_for.h"
#include "runtime/archive/files.h"

namespace pyplex::archive {
namespace {

using base::kHugePageSize;

std::string randomBytes(std::size_t size) {
  std::minstd_rand random(static_cast<unsigned>(size));
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() % 255 + 1);
  return bytes;
}

TEST(MemoryFile, KeepsEveryByteThatThreadsWriteInAnyOrder) {
  const std::string bytes = randomBytes(5 * kHugePageSize + 12345);
  for (const std::size_t piece : {std::size_t{70'001}, kHugePageSize, 2 * kHugePageSize + 1}) {
    MemoryFile file = MemoryFile::forWeights("test", bytes.size());
    const std::size_t count = (bytes.size() + piece - 1) / piece;
    base::parallelFor(count, 4, [&](std::size_t job, std::size_t) {
      const std::size_t offset = (count - 1 - job) * piece;
      file.write(offset, std::string_view(bytes).substr(offset, piece));
    });
    file.seal();
    EXPECT_TRUE(file.read(0, bytes.size()) == bytes) << piece;
  }
}

std::size_t bytesTaken(const MemoryFile& file) {
  return static_cast<std::size_t>(statusOf(duplicate(file.fd())).st_blocks) * 512;
}

bool kernelGivesHugePages() {
  MemoryFile file("probe");
  file.resize(kHugePageSize);
  file.write(0, std::string(kHugePageSize, 'x'));
  void* page = base::mapForHugePages(file.fd(), 0, kHugePageSize, PROT_READ);
  constexpr int kCollapse = 25;
  const bool hasCollapsed = *static_cast<const char*>(page) == 'x' && getpagesize() == 4096 &&
                            madvise(page, kHugePageSize, kCollapse) == 0;
  munmap(page, kHugePageSize);
  const std::string setting = base::readKernelFile("/sys/kernel/mm/transparent_hugepage/enabled");
  return hasCollapsed && setting.find("[never]") == std::string::npos;
}

TEST(MemoryFile, TakesEachHugePageOnlyAsItIsFilled) {
  MemoryFile file = MemoryFile::forWeights("test", 100 * kHugePageSize);
  for (std::size_t i = 0; i < 8; ++i) file.write(10 * i * kHugePageSize + 1, "x");
  EXPECT_LE(bytesTaken(file), 8 * kHugePageSize);
  // The kernel may refuse any one of them.
  EXPECT_GT(bytesTaken(file), kernelGivesHugePages() ? kHugePageSize : 0);
}

TEST(MemoryFile, IsMappedAlignedAndCopiedOnWrite) {
  const std::string bytes = randomBytes(2 * kHugePageSize + 1);
  MemoryFile file = MemoryFile::forWeights("test", bytes.size());
  file.write(0, bytes);
  file.seal();
  const auto map = [&] {
    return static_cast<char*>(
        base::mapForHugePages(file.fd(), 0, bytes.size(), PROT_READ | PROT_WRITE));
  };
  char* const written = map();
  char* const other = map();
  for (const char* each : {written, other}) {
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(each) % kHugePageSize, 0U);
    EXPECT_TRUE(std::string_view(each, bytes.size()) == bytes);
  }
  written[kHugePageSize] = 0;
  EXPECT_EQ(written[kHugePageSize + 1], bytes[kHugePageSize + 1]);
  EXPECT_TRUE(std::string_view(other, bytes.size()) == bytes);
  for (char* each : {written, other}) munmap(each, bytes.size());
}

}  // namespace
}  // namespace pyplex::archive
