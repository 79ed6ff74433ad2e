#pragma once

#include <pyplex/tensor.h>

#include "interpreter/dlpack_codes.h"

namespace pyplex::detail {

/// A Tensor over the memory that `tensor` describes and `owner` keeps alive.
Tensor viewDLPack(const DLTensor& tensor, std::shared_ptr<void> owner);

class Loans;

/// Tensor::toDLPack, for an interpreter.
DLManagedTensor* lendTensor(const Tensor& tensor, Loans& loans);

}  // namespace pyplex::detail
