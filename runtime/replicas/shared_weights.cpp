// Each replica loads its weights in its own way, into its own memory. The first copies them to a
// memory file. A later one finds that a file holds the very same bytes, maps it, and frees its own.
// Only equal bytes are ever shared, so sharing cannot change an answer.

#include "runtime/replicas/shared_weights.h"

#include <pyplex/errors.h>

#include <mutex>
#include <system_error>
#include <utility>

#include "base/text.h"
#include "runtime/engine/host_function.h"

namespace pyplex::detail {
namespace {

class FirstParameters {
 public:
  /// Whether the first replica had this file too.
  bool match(const archive::SharedFile& file) {
    const std::lock_guard lock(mutex_);
    if (!file_) file_ = file;
    return file_ == file;
  }

 private:
  /// Guards file_.
  std::mutex mutex_;
  archive::SharedFile file_;
};

/// `storages` are tensors of bytes.
archive::SharedFile share(const archive::Archive& archive, const Value& storages) try {
  std::vector<std::string_view> parts;
  for (const Value& storage : storages.toList()) {
    const Tensor bytes = storage.toTensor();
    parts.emplace_back(static_cast<const char*>(bytes.data()), bytes.nbytes());
  }
  return archive::shareBytes(archive.label(), parts);
} catch (const std::system_error& error) {
  throw PackageError("cannot load " + archive.name() + ": " + error.what());
}

void reportOtherWeights(const archive::Archive& archive, const HostFunction& warn) {
  if (const std::string changed = archive.folder()->changedWeights(); !changed.empty()) {
    throw PackageError(archive.name() + " cannot load in another interpreter, because " +
                       base::inQuotes(changed) + " has changed. Load the model again");
  }
  warn({archive.name() + " has other parameters in each interpreter, so they are not shared, and " +
        "its answers will vary. Load them from a file, or seed them"},
       {});
}

}  // namespace

ReplicaSetUp shareAfter(ReplicaSetUp first, std::shared_ptr<const archive::Archive> archive,
                        HostFunction warn) {
  return [first = std::move(first), archive = std::move(archive), warn = std::move(warn),
          parameters = std::make_shared<FirstParameters>()](InterpreterSession& session,
                                                            Obj& replica) {
    first(session, replica);
    const Obj groups = session.global("_pyplex.sharing", "Groups")({replica});
    for (const Value& name : groups.attr("names")().toValue().toList()) {
      const archive::SharedFile file = share(*archive, groups.attr("bytes")({name}).toValue());
      if (name.toString() == "parameters" && !parameters->match(file)) {
        reportOtherWeights(*archive, warn);
      }
      groups.attr("adopt")(
          {name, file->fd(), archive::kAlignment, session.fromFunction(KeepAlive{file})});
    }
  };
}

}  // namespace pyplex::detail
