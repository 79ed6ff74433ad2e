#include "server/models/batch.h"

#include <algorithm>
#include <memory>
#include <optional>

namespace pyplex::server {
namespace {

/// Empty for a scalar.
std::optional<std::size_t> rowsIn(const Value& value) {
  if (value.isList()) return value.size();
  if (!value.isTensor() || value.toTensor().dim() == 0) return std::nullopt;
  return value.toTensor().shape()[0];
}

/// Lists here come from tensors, so the first item stands for all.
bool haveSameForm(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  return !a.isList() || (a.size() == b.size() && (a.size() == 0 || haveSameForm(a[0], b[0])));
}

bool canJoinValues(const Value& a, const Value& b) {
  if (!rowsIn(a) || !rowsIn(b) || a.kind() != b.kind()) return a == b;
  if (a.isList()) return haveSameForm(a[0], b[0]);
  const Tensor x = a.toTensor();
  const Tensor y = b.toTensor();
  return x.dtype() == y.dtype() &&
         std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1, y.shape().end());
}

template <typename Pick>
Value joinValues(const std::vector<const Call*>& calls, Pick pick) {
  const Value& first = pick(*calls[0]);
  if (first.isList()) {
    Value::Items items;
    for (const Call* call : calls) {
      const Value::Items& own = pick(*call).toList();
      items.insert(items.end(), own.begin(), own.end());
    }
    return Value::list(std::move(items));
  }
  if (!first.isTensor()) return first;
  if (!rowsIn(first)) return first.toTensor().clone();
  Shape shape = first.toTensor().shape();
  shape[0] = 0;
  for (const Call* call : calls) shape[0] += static_cast<std::int64_t>(*rowsIn(pick(*call)));
  Tensor joined = Tensor::empty(std::move(shape), first.toTensor().dtype());
  auto* next = static_cast<char*>(joined.data());
  for (const Call* call : calls) {
    const Tensor part = pick(*call).toTensor();
    next = std::copy_n(static_cast<const char*>(part.data()), part.nbytes(), next);
  }
  return joined;
}

}  // namespace

std::size_t rowsOf(const Call& call) {
  std::optional<std::size_t> common;
  const auto note = [&common](const Value& value) {
    if (const auto rows = rowsIn(value)) common = !common || common == rows ? *rows : 0;
  };
  for (const Value& value : call.args) note(value);
  for (const auto& keyword : call.kwargs) note(keyword.second);
  return common.value_or(0);
}

bool canJoin(const Call& a, const Call& b) {
  return std::equal(a.args.begin(), a.args.end(), b.args.begin(), b.args.end(), canJoinValues) &&
         std::equal(a.kwargs.begin(), a.kwargs.end(), b.kwargs.begin(), b.kwargs.end(),
                    [](const auto& x, const auto& y) {
                      return x.first == y.first && canJoinValues(x.second, y.second);
                    });
}

Call join(const std::vector<const Call*>& calls) {
  Call joined = *calls[0];
  for (std::size_t i = 0; i < joined.args.size(); ++i) {
    joined.args[i] = joinValues(
        calls, [i](const Call& call) -> auto& { return call.args[i]; });
  }
  for (std::size_t i = 0; i < joined.kwargs.size(); ++i) {
    joined.kwargs[i].second = joinValues(
        calls, [i](const Call& call) -> auto& { return call.kwargs[i].second; });
  }
  return joined;
}

void RowEvidence::note(const Outputs& outputs, std::size_t rows, bool isJoined) {
  // After the proof, one client's odd request does not end batching for all.
  if (state_ == State::Refuted || (state_ == State::Proven && !isJoined)) return;
  decltype(namesAndRanks_) found;
  bool hasRows = true;
  for (const NamedTensor& output : outputs) {
    found.emplace_back(output.name, output.shape.size());
    hasRows = hasRows && !output.shape.empty() && std::cmp_equal(output.shape[0], rows);
  }
  if (state_ == State::None) {
    if (!hasRows) return;
    namesAndRanks_ = std::move(found);
    firstRows_ = rows;
    state_ = State::OneSize;
  } else if (!hasRows || found != namesAndRanks_) {
    state_ = State::Refuted;
  } else if (rows != firstRows_) {
    state_ = State::Proven;
  }
}

Outputs sliceRows(const Outputs& outputs, std::size_t first, std::size_t count) {
  Outputs slices;
  for (const NamedTensor& whole : outputs) {
    NamedTensor slice{whole.name, whole.datatype, whole.shape};
    slice.shape[0] = static_cast<std::int64_t>(count);
    const std::size_t perRow = whole.count() / static_cast<std::size_t>(whole.shape[0]);
    if (whole.datatype) {
      const std::size_t offset = first * perRow * dtypeSize(*whole.datatype);
      slice.tensor = Tensor::wrap(static_cast<char*>(whole.tensor.data()) + offset, slice.shape,
                                  *whole.datatype, std::make_shared<Tensor>(whole.tensor));
    } else {
      const std::string* start = whole.strings.data() + first * perRow;
      slice.strings.assign(start, start + count * perRow);
    }
    slices.push_back(std::move(slice));
  }
  return slices;
}

}  // namespace pyplex::server
