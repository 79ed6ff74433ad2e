// The few things that the bridge asks of torch. It calls torch's Python functions and never links
// it, so one bridge serves every version. All of it needs the GIL.
#pragma once

#include <optional>

#include "interpreter/support.h"

namespace pyplex::bridge {

/// Takes the node's tensor and wraps it as a torch.Tensor. Imports torch.
py::object importTensor(PyplexNode& node);

/// The common case of exporting a result: a plain, dense torch.Tensor on the CPU. Returns null
/// for anything else, which _pyplex.convert then handles. `shared` says that Python code may
/// still reach the tensor.
DLManagedTensor* tryExportTensor(py::handle object, bool shared);

/// Takes the tensor out of a DLPack capsule.
DLManagedTensor* takeFromCapsule(py::handle capsule);

bool isTorchImported();

// torch keeps a gradient mode for each thread, which cannot be set before torch is imported. Until
// then the wanted mode is deferred. _pyplex.torch_watcher applies it as the import ends.
void deferGradientMode(bool enabled);
/// Does nothing unless this thread has a deferred mode and torch has been imported.
void applyDeferredGradientMode();

/// Sets this thread's gradient mode for its lifetime, or defers it.
class GradientMode {
 public:
  explicit GradientMode(PyplexGradients mode);
  GradientMode(const GradientMode&) = delete;
  GradientMode& operator=(const GradientMode&) = delete;
  ~GradientMode();

 private:
  enum class State : std::uint8_t { Unchanged, Set, Deferred } state_ = State::Unchanged;
  /// The mode that it replaced. Empty if that is torch's default, and none was deferred.
  std::optional<bool> previous_;
};

}  // namespace pyplex::bridge
