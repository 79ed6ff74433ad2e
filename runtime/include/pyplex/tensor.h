// A dense tensor that crosses into and out of Python without a copy.
#pragma once

#include <pyplex/dtype.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

struct DLManagedTensor;

namespace pyplex::detail {
struct Access;
}

#pragma GCC visibility push(default)
namespace pyplex {

/// DLPack's device types, with its numbers. Those not named here pass through unchanged.
enum class DeviceType : std::int32_t { CPU = 1, CUDA = 2, CUDAHost = 3, ROCm = 10 };

struct Device {
  DeviceType type = DeviceType::CPU;
  std::int32_t index = 0;

  friend bool operator==(Device a, Device b) { return a.type == b.type && a.index == b.index; }
  friend bool operator!=(Device a, Device b) { return !(a == b); }
};

using Shape = std::vector<std::int64_t>;
/// Counted in elements, not bytes.
using Strides = std::vector<std::int64_t>;

/// A view of memory, and a share in its ownership. Copies share the same memory.
/// Any thread may use or drop a Tensor, before or after its manager is destroyed.
/// A model may write to its inputs, and a result may alias an input or a model's buffer.
class Tensor {
 public:
  /// A float32 tensor of shape {0}.
  Tensor() noexcept = default;

  /// Allocates CPU memory, aligned to 64 bytes.
  static Tensor empty(Shape shape, DType dtype = DType::Float32);
  static Tensor zeros(Shape shape, DType dtype = DType::Float32);

  /// Uses the caller's memory. `owner` is released when the last reference goes, in C++ or in
  /// Python: that may be after the call, and on any thread. Empty strides mean row-major.
  static Tensor wrap(void* data, Shape shape, DType dtype, std::shared_ptr<void> owner,
                     Strides strides = {}, Device device = {});

  /// Copies CPU memory. This is the way in for const data, since models may write to inputs.
  static Tensor copyOf(const void* data, Shape shape, DType dtype, Strides strides = {});

  /// Takes over a vector's memory when it is moved in. It must hold exactly the shape's elements.
  template <typename T>
  static Tensor fromVector(std::vector<T> values, Shape shape) {
    static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is packed: use copyOf");
    checkElementCount(shape, values.size());
    auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return wrap(owner->data(), std::move(shape), dtypeOf<T>(), owner);
  }

  /// The same, with one dimension.
  template <typename T>
  static Tensor fromVector(std::vector<T> values) {
    Shape shape{static_cast<std::int64_t>(values.size())};
    return fromVector(std::move(values), std::move(shape));
  }

  /// Takes ownership of `managed`, even when it throws.
  static Tensor fromDLPack(DLManagedTensor* managed);
  /// The receiver calls the deleter, once, on any thread.
  DLManagedTensor* toDLPack() const;

  DType dtype() const noexcept;
  Device device() const noexcept;
  const Shape& shape() const noexcept;
  const Strides& strides() const noexcept;
  std::size_t dim() const noexcept { return shape().size(); }
  std::int64_t numel() const noexcept;
  /// numel() times the size of an element.
  std::size_t nbytes() const noexcept;
  bool isContiguous() const noexcept;

  /// The element whose indices are all zero. The rest follow strides().
  void* data() const noexcept;

  /// The same, typed. Throws ConversionError unless T matches dtype().
  template <typename T>
  T* data() const {
    checkDType(dtypeOf<T>());
    return static_cast<T*>(data());
  }

  /// This tensor if it is row-major, else a row-major copy. Only CPU memory can be copied.
  Tensor contiguous() const;
  /// A row-major copy, in memory of its own.
  Tensor clone() const;

  /// Copies the elements out in row-major order. Throws ConversionError unless T matches dtype().
  template <typename T>
  std::vector<T> toVector() const {
    checkDType(dtypeOf<T>());
    checkReadable();
    const Tensor dense = contiguous();
    const auto* first = static_cast<const T*>(dense.data());
    return std::vector<T>(first, first + dense.numel());
  }

 private:
  friend struct detail::Access;
  struct State;
  const State& state() const noexcept;
  void checkDType(DType wanted) const;
  void checkReadable() const;
  static void checkElementCount(const Shape& shape, std::size_t count);

  std::shared_ptr<const State> state_;
};

}  // namespace pyplex
#pragma GCC visibility pop
