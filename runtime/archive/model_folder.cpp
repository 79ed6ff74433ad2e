#include "runtime/archive/model_folder.h"

#include <ftw.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "base/folders.h"
#include "base/model_paths.h"
#include "base/real_path.h"
#include "runtime/archive/files.h"
#include "runtime/archive/format_error.h"

namespace pyplex::archive {
namespace {

namespace fs = std::filesystem;

/// So that a model.py in a home folder does not have a whole disk walked.
constexpr std::size_t kMaxEntries = 100'000;

/// Empty unless it is a regular file, or a link to one.
std::optional<ModelFolder::File> examine(const fs::path& path) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(path, error);
  if (error) return std::nullopt;
  return ModelFolder::File{size, fs::last_write_time(path, error)};
}

}  // namespace

ModelFolder::ModelFolder(const fs::path& path) : path_(base::realPath(path)) {}

ModelFolder::ModelFolder() : owner_(::getpid()) {
  std::string pattern = fs::absolute(fs::temp_directory_path()) / "pyplex-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) throwErrno("making a folder in TMPDIR for it failed");
  path_ = pattern;
}

ModelFolder::~ModelFolder() {
  if (owner_ != ::getpid()) return;
  // Not remove_all, which can throw bad_alloc.
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    ::remove(path);
    return 0;
  };
  constexpr int kOpenFolders = 8;
  ::nftw(path_.c_str(), remove, kOpenFolders, FTW_DEPTH | FTW_PHYS);
}

void ModelFolder::append(const std::string& name, std::string_view bytes) const {
  const fs::path path = path_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary | std::ios::app);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size())).flush();
  if (!file) throwErrno("unpacking it into " + path_.native() + " failed");
}

void ModelFolder::list(const std::string& version) { walk({}, version); }

void ModelFolder::walk(const fs::path& below, const std::string& version) {
  const fs::path folder = path_ / below;
  std::error_code error;
  const std::vector<std::string> names = base::namesIn(folder, error);
  if (error && error != std::errc::permission_denied) {
    throw std::system_error(error, "listing " + inQuotes(folder.native()) + " failed");
  }
  for (const std::string& each : names) {
    const fs::path entry = folder / each;
    if (++entries_ > kMaxEntries) {
      throw FormatError("lies among more than " + std::to_string(kMaxEntries) +
                        " files: give it a folder of its own");
    }
    const fs::path name = below / each;
    if (owner_ == 0 && base::isBesideTheModel(entry)) continue;
    if (!version.empty() && base::isVersionName(name.native()) && name != version) continue;
    if (const auto file = examine(entry)) {
      files_.emplace(name, *file);
    } else if (std::error_code ignored; fs::is_directory(entry, ignored)) {
      // A link to a folder above would never end.
      const std::string target = base::realPath(entry).native() + "/";
      if (!(base::realPath(folder).native() + "/").starts_with(target)) walk(name);
    }
  }
}

std::string ModelFolder::changedWeights() const {
  for (const auto& [name, file] : files_) {
    if (base::hasWeightsEnding(name) && examine(path_ / name) != file) return name;
  }
  return {};
}

std::string readWholeFile(const fs::path& path) {
  const FileDescriptor file = openFile(path);
  const struct stat status = statusOf(file);
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  readExactly(file.get(), 0, bytes.data(), bytes.size());
  checkUnchanged(file, status);
  return bytes;
}

}  // namespace pyplex::archive
