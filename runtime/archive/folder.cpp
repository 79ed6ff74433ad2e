// Reads a model that was unzipped into a folder.
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/folders.h"
#include "base/parallel_for.h"
#include "base/real_path.h"
#include "runtime/archive/container.h"
#include "runtime/archive/format_error.h"
#include "runtime/archive/formats.h"
#include "runtime/archive/layout.h"

namespace pyplex::archive {
namespace {

std::vector<std::string> namesIn(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> names = base::namesIn(folder, error);
  if (error) throw std::system_error(error, "listing " + inQuotes(folder) + " failed");
  return names;
}

std::string resolve(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0) throwErrno("following " + inQuotes(path) + " failed");
  return base::realPath(path);
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

bool isModelRoot(const std::string& folder) {
  return std::any_of(std::begin(kMarkers), std::end(kMarkers), [&](const Marker& marker) {
    return exists(folder + "/" + std::string(marker.path));
  });
}

class Folder final : public Container {
 public:
  explicit Folder(const std::string& path) : top_(resolve(path) + "/") {
    // Look no deeper than unzip would put a model, so that a wrong path never walks a whole disk.
    if (isModelRoot(top_)) {
      walk("");
      return;
    }
    for (const std::string& name : namesIn(top_)) {
      if (isModelRoot(top_ + name)) add(name);
    }
    if (members_.empty() && exists(top_ + "model.py")) {
      throw FormatError(std::string("has a model.py with no line that starts `def load()`") +
                        kSeeDocs);
    }
    if (members_.empty()) {
      throw FormatError(std::string(exists(top_ + "config.json")
                                        ? "has the config.json of a Hugging Face model, but no "
                                          "model.safetensors or pytorch_model.bin"
                                        : "is a folder that holds no unzipped torch.package, "
                                          "TorchScript module or .pt2 export, and no model.py") +
                        kSeeDocs);
    }
  }

  const std::vector<Member>& members() const override { return members_; }

  void extract(const std::vector<Destination>& destinations, MemoryFile& out) override {
    base::parallelFor(
        destinations.size(), workersFor(out.size()), [&](std::size_t job, std::size_t) {
          const Destination& destination = destinations[job];
          const Member& member = members_[destination.member];
          const FileDescriptor file = openFile(top_ + member.path);
          std::string block(std::min<std::uint64_t>(kBlockSize, member.size), '\0');
          for (std::uint64_t at = 0; at < member.size; at += kBlockSize) {
            const std::size_t size = std::min<std::uint64_t>(kBlockSize, member.size - at);
            readExactly(file.get(), at, block.data(), size);
            out.write(destination.offset + at, {block.data(), size});
          }
          checkUnchanged(file, statuses_[destination.member]);
        });
  }

 private:
  /// `folder` is relative to the top, and is empty or ends in a slash.
  void walk(const std::string& folder) {
    for (const std::string& name : namesIn(top_ + folder)) {
      // In a clone, .git holds further copies of the weights.
      if (name != ".git") add(folder + name);
    }
  }

  void add(const std::string& path) {
    const std::string full = top_ + path;
    struct stat status {};
    if (::lstat(full.c_str(), &status) != 0) throwErrno("examining " + inQuotes(path) + " failed");
    if (S_ISDIR(status.st_mode)) {
      walk(path + "/");
      return;
    }
    if (S_ISLNK(status.st_mode)) {
      if (!resolve(full).starts_with(top_)) {
        throw FormatError("holds " + inQuotes(path) + ", a link that leaves its folder");
      }
      if (::stat(full.c_str(), &status) != 0) throwErrno("following " + inQuotes(path) + " failed");
    }
    if (!S_ISREG(status.st_mode)) {
      throw FormatError("holds " + inQuotes(path) + ", which is not a regular file");
    }
    members_.push_back({path, static_cast<std::uint64_t>(status.st_size)});
    statuses_.push_back(status);
  }

  std::string top_;
  std::vector<Member> members_;
  std::vector<struct stat> statuses_;
};

}  // namespace

std::unique_ptr<Container> openFolder(const std::string& path) {
  return std::make_unique<Folder>(path);
}

}  // namespace pyplex::archive
