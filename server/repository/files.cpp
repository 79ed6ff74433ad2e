#include "server/repository/files.h"

#include <pyplex/errors.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "base/folders.h"
#include "base/model_paths.h"
#include "base/real_path.h"
#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxConfigBytes = std::size_t{64} << 20;
constexpr const char* kFolderConfig = "pyplex.json";

bool isFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// A broken link counts, so that it is reported.
bool isPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// A virtual environment, or one of conda's.
bool isEnvironment(const fs::path& path) {
  return isPresent(path / "pyvenv.cfg") || isPresent(path / "conda-meta");
}

/// Leaves out hidden entries, such as the partial files of rsync and of editors.
std::vector<fs::path> entriesOf(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (const std::string& name : base::namesIn(folder, error)) {
    if (!name.starts_with('.')) entries.push_back(folder / name);
  }
  if (error) throw Error("cannot read the folder " + folder.native() + ": " + error.message());
  return entries;
}

/// "resnet" for resnet.pt and resnet.pt.zst. Empty if it is not a model's file.
std::string modelStem(const fs::path& file) {
  const auto isModel = [](const fs::path& path) {
    constexpr std::string_view kEndings[] = {".pt", ".pt2", ".pth", ".zip", ".zst"};
    return std::any_of(std::begin(kEndings), std::end(kEndings), [&](std::string_view ending) {
      return base::equalsIgnoringCase(path.extension().native(), ending);
    });
  };
  if (!isModel(file)) return {};
  return isModel(file.stem()) ? file.stem().stem() : file.stem();
}

/// The one model file in a folder. Empty if there is none, or if the whole folder is the model.
fs::path modelFileIn(const fs::path& folder) {
  if (fs::path file = base::tritonModelIn(folder); !file.empty()) return file;
  if (base::hasModelScript(folder)) return {};
  std::vector<std::string> files;
  std::vector<std::string> preferred;
  for (const fs::path& entry : entriesOf(folder)) {
    const std::string stem = modelStem(entry);
    if (!stem.empty()) (stem == "model" ? preferred : files).push_back(entry.filename());
  }
  if (!preferred.empty()) files = preferred;
  // A trainer leaves optimizer.pt and the like beside what save_pretrained wrote.
  const bool isCheckpoint =
      preferred.empty() && std::count(files.begin(), files.end(), "optimizer.pt") > 0;
  if ((isCheckpoint || files.size() > 1) && base::isPretrainedFolder(folder)) return {};
  if (files.size() > 1) {
    throw Error(folder.native() + " holds several models: " + base::listed(files) +
                ". Keep one, or call one model.pt");
  }
  return files.empty() ? fs::path() : folder / files[0];
}

/// More than one folder for a number, such as 1 and 01, is a clash.
std::map<std::uint64_t, std::vector<fs::path>> versionFoldersIn(const fs::path& folder) {
  std::map<std::uint64_t, std::vector<fs::path>> versions;
  for (const fs::path& entry : entriesOf(folder)) {
    const std::optional<std::uint64_t> number = versionNumber(entry.filename().native());
    if (number && isFolder(entry)) versions[*number].push_back(entry);
  }
  return versions;
}

/// Text that changes when the file does.
std::string stampOf(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return {};
  std::string stamp;
  for (const long part : {static_cast<long>(status.st_ino), status.st_size, status.st_ctim.tv_sec,
                          status.st_ctim.tv_nsec}) {
    stamp.append(std::to_string(part)).push_back(' ');
  }
  return stamp;
}

/// Visits all that is inside a folder, except what `skips`.
template <typename Skips, typename Visit>
void walk(const fs::path& folder, Skips skips, Visit visit) {
  std::error_code ignored;
  for (const std::string& name : base::namesIn(folder, ignored)) {
    const fs::path path = folder / name;
    if (skips(path)) continue;
    visit(path);
    if (fs::is_directory(fs::symlink_status(path, ignored))) walk(path, skips, visit);
  }
}

/// Visits the files besides `model` itself that a load may read.
template <typename Visit>
void forEachInside(const fs::path& model, Visit visit) {
  const fs::path folder = fs::absolute(model).parent_path();
  if (base::tritonModelIn(folder) == fs::absolute(model)) {
    const auto skips = [&](const fs::path& path) {
      const bool isOtherVersion = path != folder && path.parent_path() == folder.parent_path() &&
                                  base::isVersionName(path.filename().native());
      return isOtherVersion || base::isBesideTheModel(path) || path.extension() == ".log";
    };
    return walk(folder.parent_path(), skips, [&](const fs::path& path) {
      if (!isFolder(path)) visit(path);
    });
  }
  const bool isScript = model.extension() == ".py" && !isFolder(model);
  // In an unzipped model, hidden entries such as .data count too.
  if (!isScript && !base::hasModelScript(model)) return walk(model, isEnvironment, visit);
  // A model.py that is named by itself may lie among anything, such as the server's own log.
  walk(isScript ? folder : model, base::isBesideTheModel, [&](const fs::path& path) {
    const bool isData = !isScript && !isFolder(path) && path.extension() != ".log";
    if (isData || path.extension() == ".py" || base::hasWeightsEnding(path)) visit(path);
  });
}

/// Text that changes when a version's configuration does, or any file of its model.
std::string stampOf(const fs::path& model, const fs::path& config) {
  // A sum does not depend on the order of the entries.
  std::size_t sum = 0;
  forEachInside(model, [&](const fs::path& path) {
    sum += std::hash<std::string>()(stampOf(path) + path.native());
  });
  // Python may add a __pycache__ to a model.py's folder, which changes the folder's own stamp.
  const std::string own = base::hasModelScript(model) ? std::string() : stampOf(model);
  return own + std::to_string(sum) + ' ' + stampOf(config);
}

void checkInside(const fs::path& path, const std::string& boundary) {
  if (boundary.empty() || path.empty()) return;
  const fs::path within = base::realPath(path).lexically_relative(base::realPath(boundary));
  if (within.empty() || *within.begin() == "..") {
    throw Error(path.native() + " is a link that leads out of the model repository");
  }
}

VersionFiles filesOf(std::uint64_t number, const std::vector<fs::path>& places,
                     const ModelSource& source) try {
  if (places.size() > 1) {
    throw Error(source.paths[0] + " has two folders for version " + std::to_string(number));
  }
  const fs::path& place = places[0];
  checkInside(place, source.boundary);
  fs::path model = isFolder(place) ? modelFileIn(place) : fs::path();
  // A folder with no model's file in it may be an unzipped one.
  if (model.empty()) model = place;
  fs::path config;
  for (const fs::path& candidate : {fs::path(model.native() + ".json"), place / kFolderConfig,
                                    fs::path(source.paths[0]) / kFolderConfig}) {
    if (config.empty() && isPresent(candidate)) config = candidate;
  }
  checkInside(model, source.boundary);
  checkInside(config, source.boundary);
  return {number, std::to_string(number), model, config, stampOf(model, config)};
} catch (const std::runtime_error& error) {
  return {.number = number, .version = std::to_string(number), .error = error.what()};
}

ModelConfig parseFile(const std::string& path, std::size_t maxBodyBytes) try {
  return parseConfig(readText(path), maxBodyBytes);
} catch (const RequestError& error) {
  throw Error(path + ": " + error.what());
}

}  // namespace

bool isModelName(std::string_view name) {
  return !name.empty() && name[0] != '.' && base::isUtf8(name) &&
         std::none_of(name.begin(), name.end(),
                      [](unsigned char c) { return c < ' ' || c == '/'; });
}

std::map<std::string, ModelSource> scanRepository(const std::string& folder) {
  std::map<std::string, ModelSource> sources;
  for (const fs::path& entry : entriesOf(folder)) {
    const std::string name = isFolder(entry) ? entry.filename().native() : modelStem(entry);
    if (!isModelName(name) || name == "lost+found" || name == "__pycache__" || name == "__MACOSX" ||
        isEnvironment(entry)) {
      continue;
    }
    sources[name].paths.push_back(entry);
    sources[name].boundary = folder;
  }
  return sources;
}

ModelFiles findFiles(const ModelSource& source) {
  ModelFiles files;
  try {
    if (source.paths.size() > 1) {
      throw Error("these have the same name: " + base::listed(source.paths));
    }
    const fs::path path = source.paths[0];
    checkInside(path, source.boundary);
    if (isFolder(path)) {
      for (const auto& [number, folders] : versionFoldersIn(path)) {
        files.versions.push_back(filesOf(number, folders, source));
      }
    }
    if (files.versions.empty()) {
      files.versions.push_back(filesOf(1, {path}, source));
    } else if (isPresent(path / kFolderConfig)) {
      files.config = path / kFolderConfig;
      files.configStamp = stampOf(files.config);
      checkInside(files.config, source.boundary);
    }
    if (isPresent(path / base::kTritonConfig) && !versionFoldersIn(path).empty()) {
      files.tritonConfig = path / base::kTritonConfig;
      checkInside(files.tritonConfig, source.boundary);
    }
    std::reverse(files.versions.begin(), files.versions.end());
  } catch (const std::runtime_error& error) {
    files.error = error.what();
  }
  return files;
}

double secondsUntilSettled(const VersionFiles& files, double settleTime) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  double age = settleTime;
  forEachInside(files.model, [&](const fs::path& path) {
    // Not the modification time, which a copy may set to that of its source.
    if (struct stat status{}; stat(path.c_str(), &status) == 0) {
      age = std::min(age, now.count() - status.st_ctim.tv_sec - status.st_ctim.tv_nsec / 1e9);
    }
  });
  // A file server's clock may be ahead of ours.
  return settleTime - std::max(age, 0.0);
}

std::string readText(const std::string& path) {
  // Opening a pipe would wait for a writer, and hold up every later load.
  if (std::error_code ignored; fs::is_other(path, ignored) || isFolder(path)) {
    throw Error(path + " is not a regular file");
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  char block[16384];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    text.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (text.size() > kMaxConfigBytes) throw Error(path + " is over 64 MiB, too large to be read");
  }
  if (file && !std::ferror(file.get())) return text;
  throw Error("cannot read " + path + ": " + std::generic_category().message(errno));
}

ModelConfig readConfig(const VersionFiles& files, std::size_t maxBodyBytes) {
  if (files.config.empty()) return {};
  ModelConfig config = parseFile(files.config, maxBodyBytes);
  const fs::path folder = fs::absolute(files.config).parent_path();
  for (std::string& name : config.imports) {
    if (name.ends_with(".so") || name.find('/') != std::string::npos) name = folder / name;
  }
  if (config.python.empty()) return config;
  const fs::path beside = folder / config.python;
  // A name with no slash is left for PATH, unless a Python of that name lies beside the file.
  if (config.python.find('/') != std::string::npos ||
      isPresent(isFolder(beside) ? beside / "bin" : beside)) {
    config.python = beside.lexically_normal();
  }
  return config;
}

VersionPolicy readVersionPolicy(const ModelFiles& files, std::size_t maxBodyBytes) {
  VersionPolicy shared;
  if (!files.config.empty()) shared = parseFile(files.config, maxBodyBytes).versions;
  if (!shared.pinned.empty()) return shared;
  for (const VersionFiles& version : files.versions) {
    try {
      if (version.error.empty()) return readConfig(version, maxBodyBytes).versions;
    } catch (const Error&) {
      continue;  // Loading that version reports the fault.
    }
  }
  return shared;
}

void requireUnchanged(const VersionFiles& files) {
  if (stampOf(files.model, files.config) == files.stamp) return;
  throw Error(files.model + " or its configuration changed while it was being loaded. " +
              "Copy a model under a name that starts with a dot, and then rename it");
}

}  // namespace pyplex::server
