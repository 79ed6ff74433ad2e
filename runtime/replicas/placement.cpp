// Every replica loads over the archive's memory, which costs nothing. The first one copies its
// storages to the device, and they cross to the host as any result would. Then each replica, the
// first too, points its parameters at them: a device pointer is valid in the whole process.

#include "runtime/replicas/placement.h"

#include <pyplex/errors.h>

#include <mutex>
#include <utility>

#include "runtime/engine/shared_lock_mark.h"

namespace pyplex::detail {
namespace {

/// The replicas' tensors own it between them, so it goes with the last of those. It outlasts the
/// interpreter that made it, because finalising frees nothing that the host still holds.
struct Upload {
  /// Gives the freed memory back to the device. It is declared first, to be released last.
  Obj cacheRelease;
  Value layout;
  Value::Items storages;
};

class SharedWeights {
 public:
  /// `placer` uploads them, unless some replica already has them.
  std::shared_ptr<Upload> get(const Obj& placer) {
    const std::lock_guard lock(mutex_);
    const SharedLockMark mark;
    std::shared_ptr<Upload> upload = upload_.lock();
    if (!upload) {
      upload = std::make_shared<Upload>();
      upload->cacheRelease = placer.attr("cache_release")();
      upload->layout = placer.attr("layout").toValue();
      upload->storages = placer.attr("upload")().toValue().toList();
      upload_ = upload;
    }
    return upload;
  }

 private:
  /// Guards upload_, and is held during the upload.
  std::mutex mutex_;
  std::weak_ptr<Upload> upload_;
};

Value storagesOwnedBy(const std::shared_ptr<Upload>& upload) {
  Value::Items storages;
  for (const Value& value : upload->storages) {
    const Tensor bytes = value.toTensor();
    storages.emplace_back(
        Tensor::wrap(bytes.data(), bytes.shape(), bytes.dtype(), upload, {}, bytes.device()));
  }
  return Value::list(std::move(storages));
}

}  // namespace

void checkPlacement(const Placement& placement) {
  if (placement.device.empty()) throw InvalidArgument("a placement needs a device, such as cuda:0");
  const std::string name(placement.dtype ? dtypeName(*placement.dtype) : "float");
  if (name.find("float") == std::string::npos) {
    throw InvalidArgument("a placement converts weights only to a floating-point type, not " +
                          name);
  }
}

ReplicaSetUp placeThen(Placement placement, ReplicaSetUp next) {
  return [placement = std::move(placement), next = std::move(next),
          weights = std::make_shared<SharedWeights>()](InterpreterSession& session, Obj& replica) {
    Obj transferring;
    {
      const Value dtype = placement.dtype ? Value(dtypeName(*placement.dtype)) : Value();
      const Obj placer = session.global("_pyplex.placement", "Placer")(
          {replica, placement.device, dtype, placement.shareBuffers});
      const std::shared_ptr<Upload> upload = weights->get(placer);
      placer.attr("adopt")({upload->layout, storagesOwnedBy(upload)});
      if (placement.moveInputsAndOutputs) transferring = placer.attr("transferring")();
    }
    if (next) next(session, replica);
    if (transferring) replica = transferring({replica});
  };
}

}  // namespace pyplex::detail
