#include "runtime/replicas/package.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/model_paths.h"
#include "base/text.h"
#include "runtime/engine/host_function.h"
#include "runtime/replicas/placement.h"
#include "runtime/replicas/shared_weights.h"
#include "runtime/replicas/side_effects.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex {

using archive::Archive;

namespace {

using State = std::shared_ptr<detail::PackageState>;

constexpr std::string_view kPackagesModule = "_pyplex.packages";

/// How a kind of model file is loaded. The names are Python's.
struct Format {
  PackageKind kind;
  const char* description;
  /// The function of _pyplex.packages that opens the file.
  const char* opener;
  /// The module in _pyplex.formats that loads the file's one model. Null if it holds pickles.
  const char* loader;
};

constexpr Format kFormats[] = {
    {PackageKind::TorchPackage, "a torch.package", "open_package", nullptr},
    {PackageKind::TorchScript, "a TorchScript file", "open_file", "torchscript"},
    {PackageKind::ExportedProgram, "a .pt2 export", "open_file", "exported_program"},
    {PackageKind::Script, "a model.py", "open_file", "script"},
    {PackageKind::Pretrained, "a Hugging Face model", "open_file", "pretrained"},
};

bool readsOwnWeights(const Archive& archive) {
  return archive.kind() == PackageKind::Script || archive.kind() == PackageKind::Pretrained;
}

const Format& formatOf(const Archive& archive) {
  for (const Format& format : kFormats) {
    if (format.kind == archive.kind()) return format;
  }
  throw PackageError(archive.name() + " is of a kind that has no loader");
}

/// The arguments of decode_archive, up to the two functions. Names go as bytes: they may not be
/// UTF-8.
Args describe(const Archive& archive) {
  static std::atomic<std::int64_t> nextKey{0};
  std::string names;
  std::string extents;
  for (const archive::Record& record : archive.records()) {
    names.append(record.name).push_back('\0');
    const std::uint64_t extent[] = {record.offset, record.size};
    extents.append(reinterpret_cast<const char*>(extent), sizeof extent);
  }
  return {nextKey++,
          Value::bytes(archive.name()),
          Value::bytes(std::move(names)),
          Value::bytes(std::move(extents)),
          archive.file().fd(),
          Value::bytes(archive.folder() ? archive.folder()->path().native() : "")};
}

/// Logs a warning about a file, unless another interpreter has just found the same.
HostFunction warnOnce(const detail::Replicator& replicator) {
  struct Given {
    std::mutex mutex;
    std::set<std::string> warnings;
  };
  return [host = std::weak_ptr(replicator.scheduler->sharedHost()),
          given = std::make_shared<Given>()](const Args& args, const Kwargs&) {
    const std::string text = args.at(0).toString();
    std::unique_lock lock(given->mutex);
    const bool isNew = given->warnings.insert(text).second;
    lock.unlock();
    const std::shared_ptr<detail::Host> live = host.lock();
    if (isNew && live) live->log({LogLevel::Warning, 0, "pyplex", text});
    return Value();
  };
}

/// Replicates function(opened archive, *args), and loads the first replica.
ReplicatedObj loadWith(const State& state, const char* function, Args args,
                       const LoadOptions& options) {
  ReplicaSetUp setUp = [eval = options.eval, next = options.setUp](InterpreterSession& session,
                                                                   Obj& replica) {
    if (eval) session.global(kPackagesModule, "set_eval_mode")({replica});
    if (next) next(session, replica);
  };
  if (state->placement) {
    setUp = detail::placeThen(*state->placement, std::move(setUp));
  } else if (readsOwnWeights(*state->archive)) {
    setUp = detail::shareAfter(std::move(setUp), state->archive, warnOnce(state->replicator));
  }
  auto make = [state, function, args = std::move(args), imports = options.imports,
               setUp = std::move(setUp)](InterpreterSession& session) {
    const std::size_t copy = detail::leaseOf(session).loadingReplica % state->opened.size();
    Args all{session.fromMovable(state->opened[copy]).attr("subject")};
    all.insert(all.end(), args.begin(), args.end());
    if (!imports.empty()) session.global(kPackagesModule, "import_all")({all[0], imports});
    Obj replica = session.global(kPackagesModule, function)(all);
    setUp(session, replica);
    return replica;
  };
  ReplicatedObj model = state->replicator.replicate(
      detail::watchingSideEffects(std::move(make), state->number, state->opened.size() > 1,
                                  options.onSideEffect),
      {options.deadline ? *options.deadline - Clock::now() : Clock::duration(), state->number});
  const auto loadOne = [](detail::ReplicaSet& replicas, detail::ThreadLease& lease,
                          PyplexInterruptTarget*) { return Value(replicas.replica(lease)); };
  detail::ReplicaSet::run(model, loadOne, options.deadline);
  return model;
}

void requireTorchPackage(const Archive& archive, std::string_view lacking) {
  if (archive.kind() == PackageKind::TorchPackage) return;
  throw PackageError(archive.name() + " is " + formatOf(archive).description +
                     ", not a torch.package, so it has no " + std::string(lacking) +
                     ". Load it with loadModel()");
}

std::string recordName(std::string_view package, std::string_view resource) {
  std::string name(package);
  std::replace(name.begin(), name.end(), '.', '/');
  return name.append(package.empty() ? "" : "/").append(resource);
}

ReplicatedObj loadPickleWith(const State& state, std::string_view package,
                             std::string_view resource, const LoadOptions& options) {
  const Archive& archive = *state->archive;
  requireTorchPackage(archive, "pickles");
  if (!archive.find(recordName(package, resource))) {
    throw PackageError(archive.name() + " holds no pickle " + std::string(package) + "/" +
                       std::string(resource) + ". Its pickles: " + base::listed(archive.pickles()));
  }
  return loadWith(state, "load_pickle", {package, resource}, options);
}

std::string defaultPickle(const Archive& archive) {
  if (archive.find("model/model.pkl")) return "model/model.pkl";
  const std::vector<std::string> names = archive.pickles();
  if (names.size() == 1) return names.front();
  if (names.empty()) {
    throw PackageError(archive.name() + " holds no pickle, so there is no model to load");
  }
  throw PackageError(archive.name() + " holds several pickles and no model/model.pkl. " +
                     "Choose one of: " + base::listed(names));
}

}  // namespace

Archive detail::readModel(const Replicator& replicator, const std::string& path) {
  if (!base::isHubName(path)) return Archive::fromPath(path);
  const InterpreterSession session = replicator.scheduler->reuseOrAcquire();
  const Value folder =
      session.global("_pyplex.hub.download", "download")({Value::bytes(path)}).toValue();
  return Archive::fromDownload(folder.toBytes(), path);
}

State detail::PackageState::open(const Replicator& replicator, Archive read) {
  auto shared = std::make_shared<const Archive>(std::move(read));
  const Workers workers = replicator.scheduler->workers();
  const bool hasCopies = shared->kind() == PackageKind::Script && !workers.empty();
  std::vector<ReplicatedObj> opened(hasCopies ? workers.front()->replicasOfEach() : 1);
  const HostFunction warn = warnOnce(replicator);
  for (ReplicatedObj& handles : opened) {
    auto open = [shared, description = describe(*shared), warn](InterpreterSession& session) {
      Args args = description;
      args.emplace_back(session.fromFunction(warn));
      args.emplace_back(session.fromFunction(KeepAlive{shared}));
      return session.global(kPackagesModule, formatOf(*shared).opener)(args);
    };
    handles = replicator.replicate(std::move(open), {.isShared = true});
  }
  static std::atomic<std::uint64_t> lastNumber{0};
  return std::make_shared<PackageState>(PackageState{shared, replicator, opened, ++lastNumber});
}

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
  return loadPickleWith(state_, package, resource, {.setUp = std::move(setUp)});
}

ReplicatedObj Package::loadModel(ReplicaSetUp setUp) const {
  return load({.setUp = std::move(setUp)});
}

ReplicatedObj Package::load(const LoadOptions& options) const {
  const char* loader = formatOf(*state_->archive).loader;
  if (loader && options.pickle.empty()) {
    if (!readsOwnWeights(*state_->archive)) return loadWith(state_, "load_file", {loader}, options);
    return loadWith(state_, "load_folder", {loader, options.trustRemoteCode}, options);
  }
  const std::string pickle =
      options.pickle.empty() ? defaultPickle(*state_->archive) : options.pickle;
  const std::size_t slash = pickle.rfind('/');
  if (slash == std::string::npos) {
    throw InvalidArgument("a pickle is named as package/resource, such as model/model.pkl, not " +
                          base::inQuotes(pickle));
  }
  // A package's parts may be written with slashes, as the archive lists them.
  std::string package = pickle.substr(0, slash);
  std::replace(package.begin(), package.end(), '/', '.');
  return loadPickleWith(state_, package, std::string_view(pickle).substr(slash + 1), options);
}

std::string Package::loadText(std::string_view package, std::string_view resource) const {
  return loadBinary(package, resource);
}

std::string Package::loadBinary(std::string_view package, std::string_view resource) const {
  const std::string wanted = recordName(package, resource);
  const archive::Record* record = state_->archive->find(wanted);
  if (record) return state_->archive->read(*record);
  const archive::ModelFolder* folder = state_->archive->folder();
  if (!folder || !folder->files().contains(wanted)) {
    throw PackageError(name() + " holds no resource " + wanted);
  }
  try {
    return archive::readWholeFile(folder->path() / wanted);
  } catch (const std::runtime_error& error) {
    throw PackageError("cannot read " + wanted + " of " + name() + ": " + error.what());
  }
}

InterpreterSession Package::acquireSession() const {
  requireTorchPackage(*state_->archive, "importer");
  return state_->opened.front().acquireSession();
}

}  // namespace pyplex
