// Arithmetic on shapes and strides.
#pragma once

#include <pyplex/tensor.h>

#include <string>

namespace pyplex::detail {

/// Whether the CPU can read memory on this device.
inline bool isHostMemory(Device device) noexcept {
  return device.type == DeviceType::CPU || device.type == DeviceType::CUDAHost;
}

/// "[2, 3]"
std::string describeShape(const Shape& shape);

/// Throws InvalidArgument for a negative size, or if the bytes do not fit in an address.
std::int64_t countElements(const Shape& shape, std::size_t elementSize);

Strides rowMajorStrides(const Shape& shape);
bool isRowMajor(const Shape& shape, const Strides& strides);

/// Copies a tensor's elements to `out`, in row-major order.
void copyElements(const Tensor& source, std::byte* out);

}  // namespace pyplex::detail
