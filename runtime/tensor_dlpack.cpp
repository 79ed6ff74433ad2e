// Tensors to and from DLPack.

#include "runtime/tensor_dlpack.h"

#include <pyplex/errors.h>

#include "runtime/dtype_table.h"

namespace pyplex {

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
  struct Exported {
    DLManagedTensor managed{};
    Tensor tensor;
  };
  auto* exported = new Exported{{}, *this};
  DLTensor& out = exported->managed.dl_tensor;
  out.data = data();
  out.device = {static_cast<DLDeviceType>(device().type), device().index};
  out.ndim = static_cast<int>(dim());
  out.dtype = detail::toDLPackType(dtype());
  // DLPack's receivers only read these.
  out.shape = const_cast<std::int64_t*>(shape().data());
  out.strides = const_cast<std::int64_t*>(strides().data());
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace pyplex
