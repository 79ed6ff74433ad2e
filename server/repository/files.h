// Where models, their versions and their configurations lie on disk.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/repository/config.h"

namespace pyplex::server {

/// Whether a model may have this name. Such a name is one harmless part of a path or a URL.
bool isModelName(std::string_view name);

struct ModelSource {
  /// A file or a folder. More than one is a clash of names, which findFiles reports.
  std::vector<std::string> paths;
  /// The folder that symbolic links must stay inside. Empty if they may lead anywhere.
  std::string boundary;
};

struct VersionFiles {
  std::uint64_t number = 0;
  /// The number, as text.
  std::string version;
  std::string model{};
  /// Empty if there is none.
  std::string config{};
  /// It changes when either file does.
  std::string stamp{};
  /// Why its files could not be found, if they could not.
  std::string error{};

  bool operator==(const VersionFiles&) const = default;
};

/// All that a load of a model depends on, so that it compares unequal after any change.
struct ModelFiles {
  /// The highest first. At least one, unless there is an error.
  std::vector<VersionFiles> versions;
  /// The configuration in the model's own folder, if there is one.
  std::string config;
  std::string configStamp;
  /// The config.pbtxt of a model in a Triton repository.
  std::string tritonConfig;
  /// Why no version could be found.
  std::string error;

  bool operator==(const ModelFiles&) const = default;
};

ModelFiles findFiles(const ModelSource& source);
/// How much longer an unzipped model must stay as it is, to have done so for `settleTime` seconds.
/// It is 0 for a zip file, in which an unfinished copy is detected.
double secondsUntilSettled(const VersionFiles& files, double settleTime);

// These throw exceptions that name the file.

/// The models in a repository, by name.
std::map<std::string, ModelSource> scanRepository(const std::string& folder);
std::string readText(const std::string& path);
/// A relative path of a Python or a library in it is made absolute, from the file's folder.
ModelConfig readConfig(const VersionFiles& files, std::size_t maxBodyBytes);
/// A list in the configuration in the model's own folder, so that no new version can override it.
/// Else the setting of the highest version whose configuration can be read.
VersionPolicy readVersionPolicy(const ModelFiles& files, std::size_t maxBodyBytes);
/// Call it after reading the files: it throws if they have changed since they were found.
void requireUnchanged(const VersionFiles& files);

}  // namespace pyplex::server
