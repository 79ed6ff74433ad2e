// A model file that has been read once, checked, and unpacked into sealed memory.
//
// Every form of a model (a zip file as torch wrote it, a re-zipped one, a .zst, a folder) ends up
// the same: its records, uncompressed, each at a multiple of 64 bytes in one memory file. An
// interpreter maps that file copy-on-write and lays tensors over it.
//
// A model that opens its own files has a ModelFolder as well. Its records are only its Python code,
// and what `pyplex optimize` added.
#pragma once

#include <pyplex/package.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/archive/files.h"
#include "runtime/archive/memory_budget.h"
#include "runtime/archive/model_folder.h"
#include "runtime/archive/shared_files.h"

namespace pyplex::archive {

struct Record {
  /// Its path below the archive's root, such as "model/model.pkl".
  std::string name;
  /// Where it lies in the memory file.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// Immutable, so any thread may use it.
class Archive {
 public:
  /// Reads a file or a folder. Throws PackageError.
  static Archive fromPath(const std::string& path, const Limits& limits = {});
  /// Reads the folder that a model from the Hub was downloaded to. Throws PackageError.
  static Archive fromDownload(const std::string& folder, const std::string& name);
  /// Copies the bytes. `name` stands for the file in messages. Throws PackageError.
  static Archive fromBytes(std::string_view bytes, const std::string& name,
                           const Limits& limits = {});

  const std::string& name() const noexcept { return name_; }
  PackageKind kind() const noexcept { return kind_; }
  /// The sealed file that holds the records.
  const MemoryFile& file() const noexcept { return *file_; }
  /// Null unless the model opens its own files.
  const ModelFolder* folder() const noexcept { return folder_.get(); }
  /// For the name of a memory file.
  std::string_view label() const noexcept;

  /// Sorted by name.
  const std::vector<Record>& records() const noexcept { return records_; }
  /// Null if there is none.
  const Record* find(std::string_view name) const;
  std::string read(const Record& record) const;

  /// Whether a record holds the data of tensors.
  bool isWeights(const Record& record) const;
  /// The pickles of a torch.package, each as "package/resource", with dots within the package.
  std::vector<std::string> pickles() const;
  /// The modules that a torch.package expects the environment to supply.
  std::vector<std::string> externModules() const;

 private:
  class Reader;
  Archive(std::string name, PackageKind kind, std::vector<Record> records, SharedFile file);

  std::string name_;
  PackageKind kind_;
  std::vector<Record> records_;
  SharedFile file_;
  std::shared_ptr<const ModelFolder> folder_;
};

}  // namespace pyplex::archive
