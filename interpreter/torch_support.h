// The few things that the bridge asks of torch. It calls torch's Python functions and never links
// it, so one bridge serves every version. All of it needs the GIL.
#pragma once

#include "interpreter/support.h"

namespace pyplex::bridge {

/// Takes the node's tensor and wraps it as a torch.Tensor. Imports torch.
py::object importTensor(PyplexNode& node);

/// The common case of exporting a result: a plain, dense torch.Tensor on the CPU. Returns null
/// for anything else, which _pyplex.conversion then handles. `shared` says that Python code may
/// still reach the tensor.
DLManagedTensor* tryExportTensor(py::handle object, bool shared);

/// Takes the tensor out of a DLPack capsule.
DLManagedTensor* takeFromCapsule(py::handle capsule);

/// Turns gradients off on this thread for its lifetime, if torch has been imported.
class NoGradients {
 public:
  explicit NoGradients(bool active);
  NoGradients(const NoGradients&) = delete;
  NoGradients& operator=(const NoGradients&) = delete;
  ~NoGradients();

 private:
  py::object previous_;
};

}  // namespace pyplex::bridge
