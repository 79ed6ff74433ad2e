// Listing an interpreter's libraries, and a model file's contents.
#include <pyplex/diagnostics.h>

#include "base/model_paths.h"
#include "runtime/archive/archive.h"
#include "runtime/replicas/package.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex {

std::vector<LoadedLibrary> loadedLibraries(const Interpreter& interpreter) {
  std::vector<LoadedLibrary> libraries;
  for (loader::LibraryInfo& info : detail::Access::worker(interpreter).libraries()) {
    libraries.push_back({std::move(info.path), std::move(info.sharedBecause), info.base});
  }
  return libraries;
}

namespace {

PackageContents contentsOf(const archive::Archive& file) {
  PackageContents contents{file.kind(), file.pickles(), file.externModules(), {}, {}};
  for (const archive::Record& record : file.records()) {
    auto& files = file.isWeights(record) ? contents.weights : contents.otherFiles;
    files.push_back({record.name, record.size});
  }
  if (const archive::ModelFolder* folder = file.folder()) {
    for (const auto& [name, onDisk] : folder->files()) {
      if (file.find(name) != nullptr) continue;
      auto& files = base::hasWeightsEnding(name) ? contents.weights : contents.otherFiles;
      files.push_back({name, onDisk.size});
    }
  }
  if (const archive::Record* report = file.find(".pyplex/report.json")) {
    contents.optimizationReport = file.read(*report);
  }
  return contents;
}

}  // namespace

PackageContents inspectPackage(const std::string& path) {
  return contentsOf(archive::Archive::fromPath(path));
}

PackageContents inspectLoaded(const Package& package) {
  return contentsOf(*package.state_->archive);
}

}  // namespace pyplex
