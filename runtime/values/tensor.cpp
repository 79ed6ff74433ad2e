#include <pyplex/errors.h>
#include <pyplex/tensor.h>

#include <cstring>
#include <new>

#include "runtime/values/access.h"
#include "runtime/values/tensor_layout.h"

namespace pyplex {

using detail::describeShape;

struct Tensor::State {
  void* data = nullptr;
  Shape shape;
  Strides strides;
  std::int64_t numel = 0;
  DType dtype = DType::Float32;
  Device device;
  std::shared_ptr<void> owner;
};

const Tensor::State& Tensor::state() const noexcept {
  if (state_) return *state_;
  // Never destroyed, so that a static's destructor may still use an empty Tensor.
  alignas(State) static std::byte storage[sizeof(State)];
  static const State* const empty =
      new (storage) State{nullptr, {0}, {1}, 0, DType::Float32, {}, {}};
  return *empty;
}

const std::shared_ptr<void>& detail::Access::owner(const Tensor& tensor) noexcept {
  return tensor.state().owner;
}

Tensor Tensor::wrap(void* data, Shape shape, DType dtype, std::shared_ptr<void> owner,
                    Strides strides, Device device) {
  const std::int64_t count = detail::countElements(shape, dtypeSize(dtype));
  if (strides.empty()) strides = detail::rowMajorStrides(shape);
  if (strides.size() != shape.size()) {
    throw InvalidArgument("the strides " + describeShape(strides) + " do not match the shape " +
                          describeShape(shape));
  }
  if (data == nullptr && count != 0) {
    throw InvalidArgument("a tensor of shape " + describeShape(shape) + " has null data");
  }
  Tensor tensor;
  tensor.state_ = std::make_shared<State>(
      State{data, std::move(shape), std::move(strides), count, dtype, device, std::move(owner)});
  return tensor;
}

Tensor Tensor::empty(Shape shape, DType dtype) {
  constexpr std::align_val_t kAlignment{64};
  const auto count = static_cast<std::size_t>(detail::countElements(shape, dtypeSize(dtype)));
  const std::shared_ptr<void> memory(::operator new(count* dtypeSize(dtype), kAlignment),
                                     [](void* data) { ::operator delete(data, kAlignment); });
  return wrap(memory.get(), std::move(shape), dtype, memory);
}

Tensor Tensor::zeros(Shape shape, DType dtype) {
  Tensor tensor = empty(std::move(shape), dtype);
  std::memset(tensor.data(), 0, tensor.nbytes());
  return tensor;
}

Tensor Tensor::copyOf(const void* data, Shape shape, DType dtype, Strides strides) {
  return wrap(const_cast<void*>(data), std::move(shape), dtype, nullptr, std::move(strides))
      .clone();
}

DType Tensor::dtype() const noexcept { return state().dtype; }
Device Tensor::device() const noexcept { return state().device; }
const Shape& Tensor::shape() const noexcept { return state().shape; }
const Strides& Tensor::strides() const noexcept { return state().strides; }
std::int64_t Tensor::numel() const noexcept { return state().numel; }
void* Tensor::data() const noexcept { return state().data; }
bool Tensor::isContiguous() const noexcept { return detail::isRowMajor(shape(), strides()); }

std::size_t Tensor::nbytes() const noexcept {
  return static_cast<std::size_t>(numel()) * dtypeSize(dtype());
}

Tensor Tensor::contiguous() const { return isContiguous() ? *this : clone(); }

Tensor Tensor::clone() const {
  checkReadable();
  Tensor copy = empty(shape(), dtype());
  detail::copyElements(*this, static_cast<std::byte*>(copy.data()));
  return copy;
}

void Tensor::checkDType(DType wanted) const {
  if (dtype() == wanted) return;
  throw ConversionError("the tensor holds " + std::string(dtypeName(dtype())) + ", not " +
                        std::string(dtypeName(wanted)));
}

void Tensor::checkReadable() const {
  if (detail::isHostMemory(device())) return;
  throw ConversionError("the tensor is not in the CPU's memory: call cpu() on it in Python");
}

void Tensor::checkElementCount(const Shape& shape, std::size_t count) {
  const std::int64_t wanted = detail::countElements(shape, 1);
  if (static_cast<std::size_t>(wanted) == count) return;
  throw InvalidArgument("the shape " + describeShape(shape) + " has " + std::to_string(wanted) +
                        " elements, and the vector has " + std::to_string(count));
}

}  // namespace pyplex
