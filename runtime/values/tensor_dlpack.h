#pragma once

#include <pyplex/tensor.h>

#include "interpreter/dlpack_codes.h"

namespace pyplex::detail {

/// A Tensor over the memory that `tensor` describes and `owner` keeps alive.
Tensor viewDLPack(const DLTensor& tensor, std::shared_ptr<void> owner);

/// The reverse. It points at the tensor's shape and strides, so the tensor must outlive it.
DLTensor describeDLPack(const Tensor& tensor) noexcept;

}  // namespace pyplex::detail
