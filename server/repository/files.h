// Where models, their versions and their configurations lie on disk.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/repository/config.h"

namespace pyplex::server {

/// Whether a model may have this name. Such a name is one harmless part of a path or a URL.
bool isModelName(std::string_view name);

struct ModelSource {
  /// A file or a folder. More than one is a clash of names, which findVersions reports.
  std::vector<std::string> paths;
  /// The folder that symbolic links must stay inside. Empty if they may lead anywhere.
  std::string boundary;
};

struct VersionFiles {
  std::string version;
  std::string model;
  /// Empty if there is none.
  std::string config;
  /// It changes when either file does.
  std::string stamp;

  bool operator==(const VersionFiles&) const = default;
};

// These throw exceptions that name the file.

/// The models in a repository, by name.
std::map<std::string, ModelSource> scanRepository(const std::string& folder);
/// At least one, the highest first.
std::vector<VersionFiles> findVersions(const ModelSource& source);
/// A relative path of a Python in it is made absolute, from the file's folder.
ModelConfig readConfig(const VersionFiles& files, std::size_t maxBodyBytes);

}  // namespace pyplex::server
