#include "runtime/batching/rows.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/values/containers.h"

namespace pyplex::detail {
namespace {

bool isContainer(const Value& value) { return value.isTuple() || value.isDict(); }

/// Empty for a scalar.
std::optional<std::size_t> rowsOfLeaf(const Value& leaf) {
  if (leaf.isList()) return leaf.size();
  if (!leaf.isTensor() || leaf.toTensor().dim() == 0) return std::nullopt;
  return leaf.toTensor().shape()[0];
}

void mergeRows(const Value& value, std::optional<std::size_t>& common) {
  if (isContainer(value)) {
    for (std::size_t i = 0; i < value.size(); ++i) mergeRows(itemAt(value, i), common);
  } else if (value.isTensor() && !isHostMemory(value.toTensor().device())) {
    common = 0;
  } else if (const auto rows = rowsOfLeaf(value)) {
    common = !common || common == rows ? *rows : 0;
  }
}

/// Compares the kinds and the lengths of nested lists. The first item stands for all.
bool haveSameForm(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  return !a.isList() || (a.size() == b.size() && (a.size() == 0 || haveSameForm(a[0], b[0])));
}

Tensor joinTensors(const std::vector<Value>& tensors) {
  Shape shape = tensors[0].toTensor().shape();
  shape[0] = 0;
  for (const Value& tensor : tensors) shape[0] += tensor.toTensor().shape()[0];
  Tensor joined = Tensor::empty(std::move(shape), tensors[0].toTensor().dtype());
  auto* next = static_cast<char*>(joined.data());
  for (const Value& tensor : tensors) {
    const Tensor dense = tensor.toTensor().contiguous();
    next = std::copy_n(static_cast<const char*>(dense.data()), dense.nbytes(), next);
  }
  return joined;
}

std::size_t rankOf(const Value& leaf) {
  if (leaf.isTensor()) return leaf.toTensor().dim();
  if (!leaf.isList()) return 0;
  return 1 + (leaf.size() == 0 ? 0 : rankOf(leaf[0]));
}

/// The result with each leaf's rank in its place. Clears `fits` unless each has `rows` rows.
Value layoutOf(const Value& result, std::size_t rows, bool& fits) {
  if (result.isNone()) return result;
  if (isContainer(result)) {
    return mapItems(result, [&](std::size_t i) { return layoutOf(itemAt(result, i), rows, fits); });
  }
  fits = fits && rowsOfLeaf(result) == rows;
  return rankOf(result);
}

}  // namespace

std::size_t countRows(const Value& input) {
  std::optional<std::size_t> common;
  mergeRows(input, common);
  return common.value_or(0);
}

bool canJoin(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  if (isContainer(a)) {
    if (a.size() != b.size() || a.fieldNames() != b.fieldNames()) return false;
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (a.isDict() && a.toDict()[i].first != b.toDict()[i].first) return false;
      if (!canJoin(itemAt(a, i), itemAt(b, i))) return false;
    }
    return true;
  }
  if (!rowsOfLeaf(a) || !rowsOfLeaf(b)) return a == b;
  if (a.isList()) return haveSameForm(a[0], b[0]);
  const Tensor x = a.toTensor();
  const Tensor y = b.toTensor();
  return x.dtype() == y.dtype() &&
         std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1, y.shape().end());
}

Value joinRows(const std::vector<Value>& inputs) {
  const Value& first = inputs[0];
  Value::Items items;
  if (isContainer(first)) {
    return mapItems(first, [&](std::size_t i) {
      items.clear();
      for (const Value& input : inputs) items.push_back(itemAt(input, i));
      return joinRows(items);
    });
  }
  if (!rowsOfLeaf(first)) return withOwnTensors(first);
  if (first.isTensor()) return joinTensors(inputs);
  for (const Value& input : inputs) {
    for (const Value& item : input.toList()) items.push_back(withOwnTensors(item));
  }
  return Value::list(std::move(items));
}

Value sliceRows(const Value& result, std::size_t first, std::size_t count) {
  if (isContainer(result)) {
    return mapItems(result,
                    [&](std::size_t i) { return sliceRows(itemAt(result, i), first, count); });
  }
  if (!rowsOfLeaf(result)) return result;
  if (result.isList()) {
    const Value* start = result.toList().data() + first;
    return Value::list({start, start + count});
  }
  const Tensor whole = result.toTensor();
  Shape shape = whole.shape();
  shape[0] = static_cast<std::int64_t>(count);
  // A tensor with no elements may have no memory to point into.
  const std::int64_t rowStride = whole.numel() == 0 ? 0 : whole.strides()[0];
  char* start = static_cast<char*>(whole.data()) +
                rowStride * static_cast<std::int64_t>(first * dtypeSize(whole.dtype()));
  return Tensor::wrap(start, std::move(shape), whole.dtype(), std::make_shared<Tensor>(whole),
                      whole.strides(), whole.device());
}

void BatchabilityCheck::recordResult(const Value& result, std::size_t rows, bool isJoined) {
  // After the proof, one caller's odd call does not end batching for all.
  if (state_ == State::Refuted || (state_ == State::Proven && !isJoined)) return;
  bool fits = true;
  Value layout = layoutOf(result, rows, fits);
  if (state_ == State::Unknown) {
    if (!fits) return;
    firstLayout_ = std::move(layout);
    firstRows_ = rows;
    state_ = State::OneSizeFits;
  } else if (!fits || layout != firstLayout_) {
    state_ = State::Refuted;
  } else if (rows != firstRows_) {
    state_ = State::Proven;
  }
}

}  // namespace pyplex::detail
