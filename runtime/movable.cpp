// createMovable. Its Python half is interpreter/python/_pyplex/movables.py.
#include <pyplex/errors.h>
#include <pyplex/manager.h>

#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/access.h"
#include "runtime/archive/files.h"
#include "runtime/python_owner.h"

namespace pyplex {
namespace {

constexpr std::string_view kModule = "_pyplex.movables";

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
        Value::tuple({bulk ? bulk->fd() : -1, detail::ownerInPython(session, bulk)})};
    for (const auto& package : packages) {
      items.push_back(Value::tuple({package->get(), detail::ownerInPython(session, package)}));
    }
    return Value::list(std::move(items));
  }
};

Pickled pickle(const Obj& object) try {
  const InterpreterSession session = detail::sessionFor(object);
  const Obj snapshot = session.global(kModule, "Snapshot")({object});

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

ReplicatedObj InterpreterManager::createMovable(const Obj& object, ReplicaSetUp setUp) const {
  ReplicatedObj sources = replicate([pickled = pickle(object)](InterpreterSession& session) {
    return session.global(kModule, "open_movable")({pickled.manifest, pickled.files(session)});
  });
  return replicate(
      [sources = std::move(sources), setUp = std::move(setUp)](InterpreterSession& session) {
        Obj replica = session.fromMovable(sources).attr("subject").attr("load")();
        if (setUp) setUp(session, replica);
        return replica;
      });
}

}  // namespace pyplex
