#include "runtime/archive/archive.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <new>
#include <system_error>

#include "base/folders.h"
#include "base/model_paths.h"
#include "runtime/archive/container.h"
#include "runtime/archive/format_error.h"
#include "runtime/archive/formats.h"
#include "runtime/archive/layout.h"
#include "runtime/archive/memory_budget.h"
#include "runtime/archive/zstd_stream.h"

namespace pyplex::archive {
namespace {

namespace fs = std::filesystem;

/// The last part of a path, and the part before it too if the last is only a version.
std::string_view labelOf(std::string_view name) {
  std::size_t slash = name.rfind('/');
  if (slash != name.npos && slash > 0 && base::isVersionName(name.substr(slash + 1))) {
    slash = name.rfind('/', slash - 1);
  }
  return name.substr(slash + 1);
}

/// Runs `read`, and turns each way in which it can fail into a PackageError with the file's name.
template <typename Read>
Archive withFileContext(const std::string& name, Read read) {
  try {
    return read();
  } catch (const FormatError& error) {
    throw PackageError(name + " " + error.what());
  } catch (const std::system_error& error) {
    throw PackageError("cannot load " + name + ": " + error.what());
  } catch (const std::bad_alloc&) {
    throw PackageError("cannot load " + name + ": out of memory");
  }
}

/// Tensors are laid over the records as they are, so nothing can swap their bytes.
void checkByteOrder(const Archive& archive) {
  const std::string_view foreign = std::endian::native == std::endian::little ? "big" : "little";
  const Record* record = archive.find("byteorder");
  if (record && record->size == foreign.size() && archive.read(*record) == foreign) {
    throw FormatError("was saved on a " + std::string(foreign) + "-endian machine");
  }
}

constexpr std::string_view kExternModules = ".data/extern_modules";

/// Each line of this list becomes an object many times its size, so a long list is a memory bomb.
void checkExternModules(const Archive& archive) {
  const Record* record = archive.find(kExternModules);
  if (record && record->size > (1 << 20)) {
    throw FormatError("is corrupt: its list of extern modules is over 1 MiB");
  }
}

/// Absolute, and with no slash at its end. Links are kept, since a version's folder may be one.
fs::path tidied(const fs::path& path) {
  const fs::path normal = fs::absolute(path).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

/// The folder itself, if it has none for versions.
fs::path highestVersionIn(const fs::path& folder) {
  std::map<double, fs::path> versions{{-1, folder}};
  std::error_code error;
  for (const std::string& name : base::namesIn(folder, error)) {
    if (base::isVersionName(name) && fs::is_directory(folder / name)) {
      versions[std::stod(name)] = folder / name;
    }
  }
  if (error) throw std::system_error(error, "listing it failed");
  return versions.rbegin()->second;
}

bool opensOwnFiles(const Archive& archive) {
  const auto has = [&](std::string_view prefix) {
    return std::ranges::any_of(
        archive.records(), [&](const Record& record) { return record.name.starts_with(prefix); });
  };
  if (archive.kind() == PackageKind::ExportedProgram) {
    return has("data/aotinductor/") && !has("models/");
  }
  return archive.kind() == PackageKind::Script || archive.kind() == PackageKind::Pretrained;
}

}  // namespace

class Archive::Reader {
 public:
  Reader(const std::string& name, const Limits& limits) : name_(name), limits_(limits) {}

  Archive readPath() const {
    if (name_.find('\0') != std::string::npos) throw FormatError("is not a valid path");
    if (base::isHubName(name_)) {
      throw FormatError("is on the Hugging Face Hub: download it with loadPackage");
    }
    struct stat status {};
    if (::stat(name_.c_str(), &status) != 0) {
      if (errno == ENOENT) throw FormatError("does not exist (no such file or directory)");
      throwErrno("examining it failed");
    }
    if (S_ISDIR(status.st_mode)) return readFolder();
    if (!S_ISREG(status.st_mode)) throw FormatError("is neither a regular file nor a folder");
    if (!name_.ends_with(".py")) return readFile(name_);
    const fs::path script = tidied(name_);
    return base::tritonModelIn(script.parent_path()) == script ? readTriton(script)
                                                               : readScript(script);
  }

  Archive readFile(const std::string& path) const {
    const FileDescriptor file = openFile(path);
    const struct stat status = statusOf(file);
    try {
      Archive archive = readInput(Input(file, status.st_size));
      checkUnchanged(file, status);
      return archive;
    } catch (const FormatError&) {
      // A file that is being overwritten looks corrupt, but trying again will help.
      checkUnchanged(file, status);
      throw;
    }
  }

  Archive readInput(const Input& input) const {
    const MemoryBudget budget(limits_, input.size());
    const std::string head = input.head(kHeadSize);
    if (isZstd(head)) {
      // The scratch file shrinks as the archive grows, so that the weights never exist twice.
      MemoryFile scratch = decompressZip(input, budget);
      return unpack(*openZip(Input(scratch), budget), budget);
    }
    requireZip(head);
    return unpack(*openZip(input, budget), budget);
  }

  Archive readPretrained(const fs::path& folder) const {
    return inPlace(PackageKind::Pretrained, std::make_shared<ModelFolder>(folder),
                   {{std::string(kPretrainedMarker), ""}});
  }

 private:
  using Contents = std::map<std::string, std::string>;

  Archive readFolder() const {
    // A model.py may have a data.pkl of its own, so that is not taken for torch's here.
    const auto marks = [&](const Marker& marker) {
      return marker.kind && fs::exists(fs::path(name_) / marker.path);
    };
    if (std::ranges::none_of(kMarkers, marks)) {
      const fs::path folder = tidied(name_);
      for (const fs::path& version : {folder, highestVersionIn(folder)}) {
        if (const fs::path file = base::tritonModelIn(version); !file.empty()) {
          return readTriton(file);
        }
      }
      if (base::hasModelScript(folder)) return readScript(folder / base::kModelScript);
      if (base::isPretrainedFolder(folder)) return readPretrained(folder);
    }
    return unpack(*openFolder(name_), MemoryBudget(limits_));
  }

  Archive readScript(const fs::path& script) const {
    const auto folder = std::make_shared<ModelFolder>(script.parent_path());
    Contents contents{{std::string(kScriptMarker), script.filename()},
                      {script.filename(), readWholeFile(script)}};
    return inPlace(PackageKind::Script, folder, std::move(contents));
  }

  /// `file` is NAME/VERSION/FILE in a Triton repository.
  Archive readTriton(const fs::path& file) const {
    const fs::path version = file.parent_path().filename();
    const fs::path model = file.parent_path().parent_path();
    Contents contents{{std::string(kTritonRecord), model.filename() / version / file.filename()}};
    if (file.extension() == ".py") {
      contents.emplace(kScriptMarker, version / file.filename());
      return inPlace(PackageKind::Script, std::make_shared<ModelFolder>(model), contents, version);
    }
    Reader saved = *this;
    saved.added_ = std::move(contents);
    saved.added_.emplace(base::kTritonConfig, readWholeFile(model / base::kTritonConfig));
    return saved.readFile(file);
  }

  /// An archive of `contents` and the folder's code. The other files stay where they are.
  Archive inPlace(PackageKind kind, const std::shared_ptr<ModelFolder>& folder, Contents contents,
                  const std::string& version = {}) const {
    folder->list(version);
    const MemoryBudget budget(limits_);
    std::uint64_t total = 0;
    for (const auto& [name, file] : folder->files()) {
      const bool isCode =
          name.ends_with(".py") || name.starts_with(".pyplex") || name == base::kTritonConfig;
      if (!isCode || contents.contains(name)) continue;
      budget.check(total += file.size);
      contents.emplace(name, readWholeFile(folder->path() / name));
    }
    std::vector<Record> records;
    std::vector<std::string_view> parts;
    std::uint64_t end = 0;
    for (const auto& [name, bytes] : contents) {
      records.push_back({name, end, bytes.size()});
      parts.push_back(bytes);
      end += (bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
    }
    Archive archive(name_, kind, std::move(records), shareBytes(labelOf(name_), parts));
    archive.folder_ = folder;
    return archive;
  }

  Archive inTemporaryFolder(const Archive& whole) const {
    const auto folder = std::make_shared<ModelFolder>();
    for (const Record& record : whole.records()) {
      std::uint64_t at = 0;
      do {
        const std::size_t size = std::min(kJobSize, record.size - at);
        folder->append(record.name, whole.file().read(record.offset + at, size));
      } while ((at += kJobSize) < record.size);
    }
    return inPlace(whole.kind(), folder, {});
  }

  Archive unpack(Container& container, const MemoryBudget& budget) const {
    Layout layout = findLayout(container.members());
    std::vector<Record> records;
    std::vector<Destination> destinations;
    std::uint64_t end = 0;
    const auto addRecord = [&](std::string name, std::uint64_t size) {
      const std::uint64_t start = end;
      records.push_back({std::move(name), start, size});
      end = saturatingAdd(saturatingAdd(end, size), kAlignment - 1) / kAlignment * kAlignment;
      return start;
    };
    for (Layout::Item& item : layout.items) {
      if (added_.contains(item.name)) continue;
      const std::uint64_t size = container.members()[item.member].size;
      destinations.push_back({item.member, addRecord(std::move(item.name), size)});
    }
    std::vector<std::pair<std::uint64_t, std::string_view>> writes;
    for (const auto& [name, bytes] : added_) {
      writes.emplace_back(addRecord(name, bytes.size()), bytes);
    }
    std::ranges::sort(records, {}, &Record::name);
    budget.check(end);

    MemoryFile file = MemoryFile::forWeights(labelOf(name_), end);
    container.extract(destinations, file);
    for (const auto& [offset, bytes] : writes) file.write(offset, bytes);
    Archive archive(name_, layout.kind, std::move(records), shareFile(std::move(file)));
    checkByteOrder(archive);
    checkExternModules(archive);
    return opensOwnFiles(archive) ? inTemporaryFolder(archive) : archive;
  }

  const std::string& name_;
  const Limits& limits_;
  /// Records that a TorchScript file gets besides its own.
  Contents added_{};
};

Archive::Archive(std::string name, PackageKind kind, std::vector<Record> records, SharedFile file)
    : name_(std::move(name)), kind_(kind), records_(std::move(records)), file_(std::move(file)) {}

Archive Archive::fromPath(const std::string& path, const Limits& limits) {
  if (path.empty()) throw PackageError("the path of the model is empty");
  return withFileContext(path, [&] { return Reader(path, limits).readPath(); });
}

Archive Archive::fromDownload(const std::string& folder, const std::string& name) {
  return withFileContext(name, [&] { return Reader(name, {}).readPretrained(folder); });
}

std::string_view Archive::label() const noexcept { return labelOf(name_); }

Archive Archive::fromBytes(std::string_view bytes, const std::string& name, const Limits& limits) {
  return withFileContext(name, [&] { return Reader(name, limits).readInput(Input(bytes)); });
}

const Record* Archive::find(std::string_view name) const {
  const auto found = std::partition_point(records_.begin(), records_.end(),
                                          [&](const Record& record) { return record.name < name; });
  return found != records_.end() && found->name == name ? &*found : nullptr;
}

std::string Archive::read(const Record& record) const {
  return file_->read(record.offset, record.size);
}

bool Archive::isWeights(const Record& record) const {
  const std::string& name = record.name;
  switch (kind_) {
    case PackageKind::TorchPackage:
      return name.starts_with(".data/") && name.ends_with(".storage");
    case PackageKind::TorchScript:
      return name.starts_with("data/") || name.starts_with("constants/");
    case PackageKind::ExportedProgram:
      return !name.ends_with(".json") &&
             (name.starts_with("data/weights/") || name.starts_with("data/constants/") ||
              name == "serialized_state_dict.pt" || name == "serialized_constants.pt");
    case PackageKind::Script:
    case PackageKind::Pretrained:
      break;
  }
  return false;
}

std::vector<std::string> Archive::pickles() const {
  std::vector<std::string> result;
  if (kind_ != PackageKind::TorchPackage) return result;
  // A package does not list its pickles, and their names are free, so look at each resource.
  for (const Record& record : records_) {
    const std::size_t slash = record.name.rfind('/');
    if (slash == std::string::npos || record.name.starts_with(".data/") || record.size < 3 ||
        !isPickle(file_->read(record.offset, 2)) ||
        file_->read(record.offset + record.size - 1, 1) != ".") {
      continue;
    }
    std::string name = record.name;
    std::replace(name.begin(), name.begin() + static_cast<std::ptrdiff_t>(slash), '/', '.');
    result.push_back(std::move(name));
  }
  return result;
}

std::vector<std::string> Archive::externModules() const {
  std::vector<std::string> modules;
  const Record* record = find(kExternModules);
  const std::string text = record ? read(*record) : "";
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    if (end > start) modules.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return modules;
}

}  // namespace pyplex::archive
