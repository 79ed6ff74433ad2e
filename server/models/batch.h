// Joining calls along their first dimension, and parting the outputs again.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "server/models/binding.h"
#include "server/models/outputs.h"

namespace pyplex::server {

/// The first dimension of all of a call's tensors and lists. 0 if they differ, or if there is none.
std::size_t rowsOf(const Call& call);

/// Whether they differ in nothing but their rows. Scalars must be equal, since a batch has one.
bool canJoin(const Call& a, const Call& b);

/// Copies the tensors, so that a model that writes to its inputs leaves `calls` as they were.
Call join(const std::vector<const Call*>& calls);

/// What a model's results have shown of whether a batch's can be parted. One result proves nothing:
/// an LSTM's state starts with its number of layers, which may equal the number of rows. It takes
/// two with different numbers of rows, and with the same names and ranks.
class RowEvidence {
 public:
  enum class State { None, OneSize, Proven, Refuted };

  State state() const noexcept { return state_; }
  /// Takes in the result of a call with this many rows, which came from several if `isJoined`.
  void note(const Outputs& outputs, std::size_t rows, bool isJoined);

 private:
  State state_ = State::None;
  std::size_t firstRows_ = 0;
  std::vector<std::pair<std::string, std::size_t>> namesAndRanks_;
};

/// A view of some of the rows.
Outputs sliceRows(const Outputs& outputs, std::size_t first, std::size_t count);

}  // namespace pyplex::server
