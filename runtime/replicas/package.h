// What stands behind a Package. Its Python half is the module _pyplex.packages.
#pragma once

#include <pyplex/package.h>

#include <memory>
#include <vector>

#include "runtime/archive/archive.h"
#include "runtime/replicas/replica_set.h"

namespace pyplex::detail {

/// Reads a file or a folder, or downloads "hf:NAME" in one of the interpreters.
archive::Archive readModel(const Replicator& replicator, const std::string& path);

struct PackageState {
  static std::shared_ptr<PackageState> open(const Replicator& replicator, archive::Archive read);

  std::shared_ptr<const archive::Archive> archive;
  Replicator replicator;
  /// Each interpreter's handle on the archive. For a torch.package, that is its importer. A
  /// model.py often keeps its model in a global, so it has one for each of an interpreter's
  /// replicas.
  std::vector<ReplicatedObj> opened;
  /// As in PyplexCall::model. A file's pickles share their modules, and so their settings.
  std::uint64_t number;
  std::optional<Placement> placement{};
};

}  // namespace pyplex::detail
