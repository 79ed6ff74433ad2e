// at::Tensor to and from Tensor, over the same memory. Include <pyplex/torch.h>.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <pyplex/errors.h>
#include <pyplex/tensor.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pyplex {
namespace detail {

/// The element types that both sides have. They are matched by name, because each release of
/// libtorch has more enumerators.
inline const std::vector<std::pair<DType, at::ScalarType>>& commonElementTypes() {
  static constexpr std::pair<DType, std::string_view> kNames[] = {
      {DType::Float32, "Float"},
      {DType::Int64, "Long"},
      {DType::Bool, "Bool"},
      {DType::Int8, "Char"},
      {DType::Int16, "Short"},
      {DType::Int32, "Int"},
      {DType::UInt8, "Byte"},
      {DType::UInt16, "UInt16"},
      {DType::UInt32, "UInt32"},
      {DType::UInt64, "UInt64"},
      {DType::Float16, "Half"},
      {DType::BFloat16, "BFloat16"},
      {DType::Float64, "Double"},
      {DType::Complex32, "ComplexHalf"},
      {DType::Complex64, "ComplexFloat"},
      {DType::Complex128, "ComplexDouble"},
      {DType::Float8E4M3FN, "Float8_e4m3fn"},
      {DType::Float8E4M3FNUZ, "Float8_e4m3fnuz"},
      {DType::Float8E5M2, "Float8_e5m2"},
      {DType::Float8E5M2FNUZ, "Float8_e5m2fnuz"},
      {DType::Float8E8M0FNU, "Float8_e8m0fnu"},
  };
  // Never destroyed, so that a thread may still convert while the process exits.
  static const auto* const types = [] {
    auto* found = new std::vector<std::pair<DType, at::ScalarType>>();
    for (const auto& [dtype, name] : kNames) {
      for (int number = 0; number < static_cast<int>(at::ScalarType::Undefined); ++number) {
        const auto type = static_cast<at::ScalarType>(number);
        if (name == c10::toString(type)) found->emplace_back(dtype, type);
      }
    }
    return found;
  }();
  return *types;
}

inline DType fromTorchType(at::ScalarType type) {
  for (const auto& [ours, theirs] : commonElementTypes()) {
    if (theirs == type) return ours;
  }
  throw ConversionError(std::string("a tensor of the type ") + c10::toString(type) +
                        " cannot cross to Python: packed and sub-byte types do not");
}

inline at::ScalarType toTorchType(DType dtype) {
  for (const auto& [ours, theirs] : commonElementTypes()) {
    if (ours == dtype) return theirs;
  }
  throw ConversionError("the host's libtorch has no element type " + std::string(dtypeName(dtype)));
}

inline Device fromTorchDevice(at::Device device) {
  if (device.is_cpu()) return {};
  if (device.is_cuda()) return {DeviceType::CUDA, device.index()};
  throw ConversionError("a tensor on the device " + device.str() +
                        " cannot cross to Python: only CPU and CUDA memory does");
}

inline at::Device toTorchDevice(Device device) {
  if (device.type == DeviceType::CPU || device.type == DeviceType::CUDAHost) return {at::kCPU};
  if (device.type == DeviceType::CUDA) {
    return {at::kCUDA, static_cast<at::DeviceIndex>(device.index)};
  }
  throw ConversionError("a tensor on DLPack's device type " +
                        std::to_string(static_cast<int>(device.type)) +
                        " cannot become an at::Tensor: call cpu() on it in Python");
}

inline void requireDense(const at::Tensor& tensor) {
  const auto refuse = [](const std::string& kind, const std::string& remedy) {
    throw ConversionError(kind + " tensor cannot cross to Python: " + remedy);
  };
  if (!tensor.defined()) refuse("an undefined", "pass None");
  if (tensor.is_quantized()) refuse("a quantised", "call dequantize()");
  if (tensor.is_nested()) refuse("a nested", "call unbind()");
  if (tensor.layout() != at::kStrided) refuse("a sparse or MKL-DNN", "call to_dense()");
}

}  // namespace detail

/// A Tensor over the same memory, which it keeps alive, without the autograd graph. It copies only
/// a lazy view, whose memory does not hold its values: a conjugate, a negation or zeros.
/// Throws ConversionError unless the tensor is dense.
inline Tensor fromTorch(const at::Tensor& tensor) {
  detail::requireDense(tensor);
  const Device device = detail::fromTorchDevice(tensor.device());
  const DType dtype = detail::fromTorchType(tensor.scalar_type());
  const bool lazy = tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor();
  const at::Tensor plain = lazy ? tensor.clone() : tensor;
  return Tensor::wrap(plain.data_ptr(), plain.sizes().vec(), dtype,
                      std::make_shared<at::Storage>(plain.storage()), plain.strides().vec(),
                      device);
}

/// An at::Tensor over the same memory, which it keeps alive and cannot grow. It copies only for
/// negative strides, which libtorch lacks. Throws ConversionError if libtorch lacks the type.
inline at::Tensor toTorch(const Tensor& tensor) {
  const at::Device device = detail::toTorchDevice(tensor.device());
  const auto options = at::TensorOptions(detail::toTorchType(tensor.dtype())).device(device);
  const bool reversed = std::any_of(tensor.strides().begin(), tensor.strides().end(),
                                    [](std::int64_t stride) { return stride < 0; });
  const Tensor view = reversed ? tensor.clone() : tensor;
  return at::for_blob(view.data(), view.shape())
      .strides(at::IntArrayRef(view.strides()))
      .context(new Tensor(view), [](void* owner) { delete static_cast<Tensor*>(owner); })
      .options(options)
      .target_device(device)
      .make_tensor();
}

}  // namespace pyplex
