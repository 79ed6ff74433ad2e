// The folder of a model that opens its own files: a model.py, a Hugging Face model, or a .pt2 that
// AOTInductor compiled. Its functions throw FormatError or std::system_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace pyplex::archive {

/// Immutable once it has been listed, so any thread may then use it.
class ModelFolder {
 public:
  struct File {
    std::uint64_t size = 0;
    std::filesystem::file_time_type modified;
    bool operator==(const File&) const = default;
  };

  /// The user's own folder.
  explicit ModelFolder(const std::filesystem::path& path);
  /// A new temporary folder, which goes with this object.
  ModelFolder();
  ~ModelFolder();
  ModelFolder(const ModelFolder&) = delete;
  ModelFolder& operator=(const ModelFolder&) = delete;

  /// Adds to the end of a file in a temporary folder.
  void append(const std::string& name, std::string_view bytes) const;
  /// Finds the files, apart from those that are hidden, caches or Python environments. With a
  /// `version`, it also leaves out the folders of the other versions.
  void list(const std::string& version = {});

  /// Absolute.
  const std::filesystem::path& path() const noexcept { return path_; }
  /// By their paths below the folder.
  const std::map<std::string, File>& files() const noexcept { return files_; }
  /// The name of a file of weights that has changed or gone since list(). Empty if none has.
  std::string changedWeights() const;

 private:
  void walk(const std::filesystem::path& below, const std::string& version = {});

  std::filesystem::path path_;
  /// The process that must remove the folder, or 0.
  int owner_ = 0;
  std::map<std::string, File> files_;
  std::size_t entries_ = 0;
};

std::string readWholeFile(const std::filesystem::path& path);

}  // namespace pyplex::archive
