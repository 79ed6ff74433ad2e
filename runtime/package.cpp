// Package, over an archive. Its Python half is interpreter/python/_pyplex/packages.py.
#include <pyplex/errors.h>
#include <pyplex/manager.h>
#include <pyplex/package.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "runtime/archive/archive.h"
#include "runtime/placement.h"
#include "runtime/python_owner.h"
#include "runtime/replica_set.h"

namespace pyplex {

using archive::Archive;

struct detail::PackageState {
  std::shared_ptr<const Archive> archive;
  std::weak_ptr<Core> core;
  /// Each interpreter's hold on the archive. For a torch.package, that is its importer.
  ReplicatedObj opened;
  std::optional<Placement> placement{};
};

namespace {

using State = std::shared_ptr<detail::PackageState>;

constexpr std::string_view kModule = "_pyplex.packages";

/// The arguments of open_archive, up to the owner. Names go as bytes: they may not be UTF-8.
Args describe(const Archive& archive) {
  static std::atomic<std::int64_t> nextKey{0};
  std::string names;
  std::string places;
  for (const archive::Record& record : archive.records()) {
    names.append(record.name).push_back('\0');
    const std::uint64_t place[] = {record.offset, record.size};
    places.append(reinterpret_cast<const char*>(place), sizeof place);
  }
  return {archive.kind() == PackageKind::TorchPackage,
          nextKey++,
          Value::bytes(archive.name()),
          Value::bytes(std::move(names)),
          Value::bytes(std::move(places)),
          archive.file().fd()};
}

State makeState(const std::shared_ptr<detail::Core>& core, Archive read) {
  auto archive = std::make_shared<const Archive>(std::move(read));
  auto open = [archive, description = describe(*archive)](InterpreterSession& session) {
    Args args = description;
    args.emplace_back(detail::ownerInPython(session, archive));
    return session.global(kModule, "open_archive")(args);
  };
  return std::make_shared<detail::PackageState>(
      detail::PackageState{archive, core, detail::replicate(core, std::move(open))});
}

/// Replicates function(opened archive, *args), and loads the first replica.
ReplicatedObj load(const State& state, const char* function, Args args, ReplicaSetUp setUp) {
  if (state->placement) setUp = detail::placeThen(*state->placement, std::move(setUp));
  auto make = [state, function, args = std::move(args),
               setUp = std::move(setUp)](InterpreterSession& session) {
    Args all{session.fromMovable(state->opened).attr("subject")};
    all.insert(all.end(), args.begin(), args.end());
    Obj replica = session.global(kModule, function)(all);
    if (setUp) setUp(session, replica);
    return replica;
  };
  ReplicatedObj replicas = detail::replicate(state->core, std::move(make));
  replicas.acquireSession();
  return replicas;
}

void requireTorchPackage(const Archive& archive, std::string_view lacking) {
  if (archive.kind() == PackageKind::TorchPackage) return;
  const char* kind =
      archive.kind() == PackageKind::TorchScript ? "a TorchScript file" : "a .pt2 export";
  throw PackageError(archive.name() + " is " + kind + ", not a torch.package, so it has no " +
                     std::string(lacking) + ". Load it with loadModel()");
}

std::string recordName(std::string_view package, std::string_view resource) {
  std::string name(package);
  std::replace(name.begin(), name.end(), '.', '/');
  return name.append(package.empty() ? "" : "/").append(resource);
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t kMost = 20;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    text += (i == 0 ? "" : ", ") + names[i];
  }
  return names.empty() ? "none" : names.size() > kMost ? text + ", ..." : text;
}

}  // namespace

Package::Package(std::shared_ptr<detail::PackageState> state) noexcept : state_(std::move(state)) {}

const std::string& Package::name() const noexcept { return state_->archive->name(); }

PackageKind Package::kind() const noexcept { return state_->archive->kind(); }

std::vector<std::string> Package::pickles() const { return state_->archive->pickles(); }

Package Package::withPlacement(Placement placement) const {
  detail::checkPlacement(placement);
  auto state = std::make_shared<detail::PackageState>(*state_);
  state->placement = std::move(placement);
  return Package(std::move(state));
}

ReplicatedObj Package::loadPickle(std::string_view package, std::string_view resource,
                                  ReplicaSetUp setUp) const {
  requireTorchPackage(*state_->archive, "pickles");
  if (!state_->archive->find(recordName(package, resource))) {
    throw PackageError(name() + " holds no pickle " + std::string(package) + "/" +
                       std::string(resource) + ". Its pickles: " + listed(pickles()));
  }
  return load(state_, "load_pickle", {package, resource}, std::move(setUp));
}

ReplicatedObj Package::loadModel(ReplicaSetUp setUp) const {
  if (kind() != PackageKind::TorchPackage) {
    const char* function = kind() == PackageKind::TorchScript ? "load_torchscript" : "load_export";
    return load(state_, function, {}, std::move(setUp));
  }
  if (state_->archive->find("model/model.pkl")) {
    return loadPickle("model", "model.pkl", std::move(setUp));
  }
  const std::vector<std::string> names = pickles();
  if (names.empty()) throw PackageError(name() + " holds no pickle, so there is no model to load");
  if (names.size() > 1) {
    throw PackageError(
        name() + " holds several pickles and no model/model.pkl. Choose one of: " + listed(names));
  }
  const std::string_view only = names.front();
  const std::size_t slash = only.find('/');
  return loadPickle(only.substr(0, slash), only.substr(slash + 1), std::move(setUp));
}

std::string Package::loadText(std::string_view package, std::string_view resource) const {
  return loadBinary(package, resource);
}

std::string Package::loadBinary(std::string_view package, std::string_view resource) const {
  const std::string wanted = recordName(package, resource);
  const archive::Record* record = state_->archive->find(wanted);
  if (!record) throw PackageError(name() + " holds no resource " + wanted);
  return state_->archive->read(*record);
}

InterpreterSession Package::acquireSession() const {
  requireTorchPackage(*state_->archive, "importer");
  return state_->opened.acquireSession();
}

Package InterpreterManager::loadPackage(const std::string& path) const {
  core();  // throws if this manager was moved from
  return Package(makeState(core_, Archive::fromPath(path)));
}

Package InterpreterManager::loadPackageFromBytes(std::string_view bytes,
                                                 const std::string& name) const {
  core();
  return Package(makeState(core_, Archive::fromBytes(bytes, name)));
}

}  // namespace pyplex
