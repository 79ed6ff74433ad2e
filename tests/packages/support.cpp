#include "tests/packages/support.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <fstream>
#include <memory>
#include <set>
#include <sstream>
#include <stdexcept>

namespace pyplex::testing {

std::string modelPath(const std::string& name, const std::string& set) {
  return PYPLEX_TEST_MODELS "/" + set + "/" + name;
}

std::string readFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path + ": run the tests through ctest");
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void writeFile(const std::string& path, std::string_view bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + path);
  }
}

std::string compressed(std::string_view bytes, bool declareSize) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     &ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_contentSizeFlag, declareSize);
  std::string out(ZSTD_compressBound(bytes.size()), '\0');
  out.resize(ZSTD_compress2(context.get(), out.data(), out.size(), bytes.data(), bytes.size()));
  out.shrink_to_fit();
  return out;
}

std::int64_t pss() {
  const std::string rollup = readFile("/proc/self/smaps_rollup");
  // Pages of libraries are left out: their share changes as other processes come and go.
  const auto kibibytes = [&](const std::string& key) {
    return std::stoll(rollup.substr(rollup.find(key) + key.size()));
  };
  return (kibibytes("\nPss_Anon:") + kibibytes("\nPss_Shmem:")) * 1024;
}

std::int64_t bytesInMemoryFiles(std::string_view label) {
  const auto close = [](DIR* folder) { ::closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> fds(::opendir("/proc/self/fd"), close);
  std::set<ino_t> seen;
  std::int64_t total = 0;
  while (const dirent* entry = ::readdir(fds.get())) {
    char target[512] = {};
    struct stat status {};
    if (::readlinkat(::dirfd(fds.get()), entry->d_name, target, sizeof target - 1) > 0 &&
        std::string_view(target).starts_with("/memfd:pyplex:") &&
        std::string_view(target).find(label) != std::string_view::npos &&
        ::fstatat(::dirfd(fds.get()), entry->d_name, &status, 0) == 0 &&
        seen.insert(status.st_ino).second) {
      total += status.st_blocks * 512;
    }
  }
  return total;
}

}  // namespace pyplex::testing
