// Joining values along their rows, and splitting them again.
//
// Tuples and dicts are containers, and all else is a leaf. A leaf's rows are a tensor's first
// dimension, or a list's items. Any other leaf is a scalar, and has none.
#pragma once

#include <pyplex/value.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace pyplex::detail {

/// The number of rows that all of an input's leaves have, scalars apart. It is 0 if they differ, if
/// there are only scalars, or if a tensor is not in the CPU's memory.
std::size_t countRows(const Value& input);

/// Whether two inputs that have rows differ in nothing else. Scalars must be equal, since a batch
/// has only one of each.
bool canJoin(const Value& a, const Value& b);

/// Copies the tensors, so that a model that writes to its batch leaves `inputs` as they were.
Value joinRows(const std::vector<Value>& inputs);

/// Some rows of an input, or of a result that has passed BatchabilityCheck. Its tensors are views.
Value sliceRows(const Value& result, std::size_t first, std::size_t count);

/// Decides from a model's results whether splitting one could give a caller another's data.
/// One result proves nothing: an LSTM's state starts with its number of layers, which may equal the
/// number of rows. It takes two with different numbers of rows, and with the same keys and ranks.
class BatchabilityCheck {
 public:
  enum class State : std::uint8_t { Unknown, OneSizeFits, Proven, Refuted };

  State state() const noexcept { return state_; }
  /// `rows` is the input's, which came from several calls if `isJoined`.
  void recordResult(const Value& result, std::size_t rows, bool isJoined);

 private:
  State state_ = State::Unknown;
  /// Of the first result that fitted: its rows, and its containers with a rank for each leaf.
  std::size_t firstRows_ = 0;
  Value firstLayout_;
};

}  // namespace pyplex::detail
