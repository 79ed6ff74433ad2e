#include "runtime/values/tensor_layout.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <cstring>

namespace pyplex::detail {

std::string describeShape(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

std::int64_t countElements(const Shape& shape, std::size_t elementSize) {
  // Sizes of zero are left out of `bytes`, because the strides must fit even so.
  auto bytes = static_cast<std::int64_t>(elementSize);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) throw InvalidArgument("the shape " + describeShape(shape) + " is negative");
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      throw InvalidArgument("the shape " + describeShape(shape) + " is too large");
    }
    count *= size;
  }
  return count;
}

Strides rowMajorStrides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool isRowMajor(const Shape& shape, const Strides& strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return true;
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
    step *= shape[axis];
  }
  return true;
}

void copyElements(const Tensor& source, std::byte* out) {
  if (source.numel() == 0) return;
  const Shape& shape = source.shape();
  const Strides& strides = source.strides();
  const auto elementSize = static_cast<std::int64_t>(dtypeSize(source.dtype()));

  // The trailing axes that are already row-major are copied as one run.
  std::size_t outer = shape.size();
  std::int64_t run = 1;
  while (outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == run)) run *= shape[--outer];
  const auto runBytes = static_cast<std::size_t>(run * elementSize);

  const auto* base = static_cast<const std::byte*>(source.data());
  std::vector<std::int64_t> index(outer);
  std::int64_t offset = 0;
  for (std::int64_t runs = source.numel() / run; runs > 0; --runs, out += runBytes) {
    std::memcpy(out, base + offset * elementSize, runBytes);
    for (std::size_t axis = outer; axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace pyplex::detail
