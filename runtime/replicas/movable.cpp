#include "runtime/replicas/movable.h"

#include <pyplex/errors.h>

#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/archive/files.h"
#include "runtime/engine/host_function.h"
#include "runtime/scheduler/thread_lease.h"

namespace pyplex::detail {
namespace {

constexpr std::string_view kMovablesModule = "_pyplex.movables";

/// A pickled object, tied to no interpreter.
struct Pickled {
  Value manifest;
  /// Its storages and arrays. Null if it has none.
  std::shared_ptr<archive::MemoryFile> bulk;
  /// The archives that its classes came from.
  std::vector<std::shared_ptr<base::FileDescriptor>> packages;

  /// A descriptor and its owner, for the bulk and then for each package.
  Value files(const InterpreterSession& session) const {
    Value::Items items{
        Value::tuple({bulk ? bulk->fd() : -1, session.fromFunction(KeepAlive{bulk})})};
    for (const auto& package : packages) {
      items.push_back(Value::tuple({package->get(), session.fromFunction(KeepAlive{package})}));
    }
    return Value::list(std::move(items));
  }
};

Pickled pickle(const Obj& object) try {
  const InterpreterSession session = leaseFor(object).share();
  const Obj snapshot = session.global(kMovablesModule, "Snapshot")({object});

  Pickled pickled;
  pickled.manifest = snapshot.attr("manifest")().toValue();
  for (const Value& fd : snapshot.attr("archive_fds")().toValue().toList()) {
    pickled.packages.push_back(
        std::make_shared<base::FileDescriptor>(archive::duplicate(static_cast<int>(fd.toInt()))));
  }
  if (const std::int64_t size = snapshot.attr("size").toValue().toInt(); size > 0) {
    pickled.bulk = std::make_shared<archive::MemoryFile>("movable");
    pickled.bulk->resize(size);
    snapshot.attr("write")({pickled.bulk->fd()});
    pickled.bulk->seal();
  }
  return pickled;
} catch (const std::system_error& error) {
  throw Error(std::string("cannot create a movable: ") + error.what());
}

}  // namespace

ReplicatedObj createMovable(const Replicator& replicator, const Obj& object, ReplicaSetUp setUp) {
  ReplicatedObj sources = replicator.replicate(
      [pickled = pickle(object)](InterpreterSession& session) {
        return session.global(kMovablesModule,
                              "open_movable")({pickled.manifest, pickled.files(session)});
      },
      {.isShared = true});
  return replicator.replicate(
      [sources = std::move(sources), setUp = std::move(setUp)](InterpreterSession& session) {
        Obj replica = session.fromMovable(sources).attr("subject").attr("load")();
        if (setUp) setUp(session, replica);
        return replica;
      });
}

}  // namespace pyplex::detail
