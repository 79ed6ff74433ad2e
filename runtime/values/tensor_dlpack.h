#pragma once

#include <pyplex/tensor.h>

#include "interpreter/dlpack_codes.h"

namespace pyplex::detail {

/// A Tensor over the memory that `tensor` describes and `owner` keeps alive.
Tensor viewDLPack(const DLTensor& tensor, std::shared_ptr<void> owner);

class Instance;
class Loans;

/// Tensor::toDLPack, for an interpreter. Its own results are known by an owner that points at it.
DLManagedTensor* lendTensor(const Tensor& tensor, Loans& loans, const Instance& borrower);

}  // namespace pyplex::detail
