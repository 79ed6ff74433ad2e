// Tensors to and from DLPack.

#include "runtime/values/tensor_dlpack.h"

#include <pyplex/errors.h>

#include "runtime/access.h"
#include "runtime/loans.h"
#include "runtime/values/dtype_table.h"

namespace pyplex {
namespace {

struct Exported {
  DLManagedTensor managed;
  Tensor tensor;
};

struct Lent final : detail::Loan, Exported {
  Lent(Tensor lent, detail::Loans& loans, std::shared_ptr<void> ownResult = nullptr)
      : Loan(loans, std::move(ownResult)), Exported{{}, std::move(lent)} {}
};

template <typename Holder>
DLManagedTensor* exportAs(Holder* holder) noexcept {
  const Tensor& tensor = holder->tensor;
  DLTensor& out = holder->managed.dl_tensor;
  out.data = tensor.data();
  out.device = {static_cast<DLDeviceType>(tensor.device().type), tensor.device().index};
  out.ndim = static_cast<int>(tensor.dim());
  out.dtype = detail::toDLPackType(tensor.dtype());
  // DLPack's receivers only read these.
  out.shape = const_cast<std::int64_t*>(tensor.shape().data());
  out.strides = const_cast<std::int64_t*>(tensor.strides().data());
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Holder*>(self->manager_ctx);
  };
  return &holder->managed;
}

}  // namespace

Tensor detail::viewDLPack(const DLTensor& tensor, std::shared_ptr<void> owner) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw InvalidArgument("a DLPack tensor has no shape");
  }
  Strides strides;
  if (tensor.strides != nullptr) strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  void* data = tensor.data;
  if (data != nullptr) data = static_cast<std::byte*>(data) + tensor.byte_offset;
  return Tensor::wrap(
      data, Shape(tensor.shape, tensor.shape + tensor.ndim), fromDLPackType(tensor.dtype),
      std::move(owner), std::move(strides),
      {static_cast<DeviceType>(tensor.device.device_type), tensor.device.device_id});
}

Tensor Tensor::fromDLPack(DLManagedTensor* managed) {
  if (managed == nullptr) throw InvalidArgument("Tensor::fromDLPack was given a null pointer");
  return detail::viewDLPack(managed->dl_tensor,
                            std::shared_ptr<DLManagedTensor>(managed, dlpack::destroy));
}

DLManagedTensor* Tensor::toDLPack() const { return exportAs(new Exported{{}, *this}); }

DLManagedTensor* detail::lendTensor(const Tensor& tensor, Loans& loans, const Instance& borrower) {
  const std::shared_ptr<void>& owner = Access::owner(tensor);
  if (owner.get() != &borrower) return exportAs(new Lent(tensor, loans));
  const Tensor view = Tensor::wrap(tensor.data(), tensor.shape(), tensor.dtype(), nullptr,
                                   tensor.strides(), tensor.device());
  return exportAs(new Lent(view, loans, owner));
}

}  // namespace pyplex
