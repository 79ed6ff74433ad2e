#include "runtime/archive/archive.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <new>
#include <system_error>

#include "runtime/archive/container.h"
#include "runtime/archive/format_error.h"
#include "runtime/archive/formats.h"
#include "runtime/archive/layout.h"
#include "runtime/archive/memory_budget.h"
#include "runtime/archive/zstd_stream.h"

namespace pyplex::archive {
namespace {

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

}  // namespace

class Archive::Reader {
 public:
  Reader(const std::string& name, const Limits& limits) : name_(name), limits_(limits) {}

  Archive readPath() const {
    if (name_.find('\0') != std::string::npos) throw FormatError("is not a valid path");
    struct stat status {};
    if (::stat(name_.c_str(), &status) != 0) {
      if (errno == ENOENT) throw FormatError("does not exist (no such file or directory)");
      throwErrno("examining it failed");
    }
    if (S_ISDIR(status.st_mode)) return unpack(*openFolder(name_), MemoryBudget(limits_));
    if (!S_ISREG(status.st_mode)) throw FormatError("is neither a regular file nor a folder");

    const FileDescriptor file = openFile(name_);
    status = statusOf(file);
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

 private:
  Archive unpack(Container& container, const MemoryBudget& budget) const {
    Layout layout = findLayout(container.members());
    std::vector<Record> records;
    std::vector<Destination> destinations;
    std::uint64_t end = 0;
    for (Layout::Item& item : layout.items) {
      const std::uint64_t size = container.members()[item.member].size;
      records.push_back({std::move(item.name), end, size});
      destinations.push_back({item.member, end});
      end = saturatingAdd(saturatingAdd(end, size), kAlignment - 1) / kAlignment * kAlignment;
    }
    budget.check(end);

    MemoryFile file(std::string_view(name_).substr(name_.rfind('/') + 1));
    file.resize(end);
    container.extract(destinations, file);
    file.seal();
    Archive archive(name_, layout.kind, std::move(records), std::move(file));
    checkByteOrder(archive);
    checkExternModules(archive);
    return archive;
  }

  const std::string& name_;
  const Limits& limits_;
};

Archive::Archive(std::string name, PackageKind kind, std::vector<Record> records, MemoryFile file)
    : name_(std::move(name)), kind_(kind), records_(std::move(records)), file_(std::move(file)) {}

Archive Archive::fromPath(const std::string& path, const Limits& limits) {
  if (path.empty()) throw PackageError("the path of the model is empty");
  return withFileContext(path, [&] { return Reader(path, limits).readPath(); });
}

Archive Archive::fromBytes(std::string_view bytes, const std::string& name, const Limits& limits) {
  return withFileContext(name, [&] { return Reader(name, limits).readInput(Input(bytes)); });
}

const Record* Archive::find(std::string_view name) const {
  const auto found = std::partition_point(records_.begin(), records_.end(),
                                          [&](const Record& record) { return record.name < name; });
  return found != records_.end() && found->name == name ? &*found : nullptr;
}

std::string Archive::read(const Record& record) const {
  return file_.read(record.offset, record.size);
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
        !isPickle(file_.read(record.offset, 2)) ||
        file_.read(record.offset + record.size - 1, 1) != ".") {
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
