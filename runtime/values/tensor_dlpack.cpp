// Tensors to and from DLPack.

#include "runtime/values/tensor_dlpack.h"

#include <pyplex/errors.h>

#include "runtime/values/dtype_table.h"

namespace pyplex {

DLTensor detail::describeDLPack(const Tensor& tensor) noexcept {
  DLTensor described{};
  described.data = tensor.data();
  described.device = {static_cast<DLDeviceType>(tensor.device().type), tensor.device().index};
  described.ndim = static_cast<int>(tensor.dim());
  described.dtype = toDLPackType(tensor.dtype());
  // DLPack's pointers to the shape and the strides are not const, but receivers only read them.
  described.shape = const_cast<std::int64_t*>(tensor.shape().data());
  described.strides = const_cast<std::int64_t*>(tensor.strides().data());
  return described;
}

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

DLManagedTensor* Tensor::toDLPack() const {
  struct Exported : DLManagedTensor {
    Tensor tensor;
  };
  const auto destroy = [](DLManagedTensor* self) { delete static_cast<Exported*>(self); };
  auto* exported = new Exported{{{}, nullptr, destroy}, *this};
  exported->dl_tensor = detail::describeDLPack(exported->tensor);
  return exported;
}

}  // namespace pyplex
