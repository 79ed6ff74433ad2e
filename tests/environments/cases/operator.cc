// A torch operator with state, which shows whether each interpreter has its own copy.

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

at::Tensor addCallCount(const at::Tensor& values) {
  static int calls = 0;
  TORCH_CHECK(values.dim() == 1, "expected a vector");
  return values.add(++calls);
}

}  // namespace

TORCH_LIBRARY(pyplex_native, library) { library.def("add_call_count", addCallCount); }
