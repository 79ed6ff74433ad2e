// The API for a host that links libtorch: at::Tensor and c10::IValue, to and from pyplex's types.
// It is compiled with the host, so that libtorch may be any version.
// See docs/reference/libtorch.md.
#pragma once

#if !__has_include(<ATen/core/ivalue.h>)
#error \
    "<pyplex/torch.h> needs libtorch's headers. In CMake, call find_package(Torch) and link torch"
#endif

#include <pyplex/pyplex.h>
#include <pyplex/torch/tensors.h>
#include <pyplex/torch/values.h>
