// Joining calls along their first dimension, and parting the outputs again.
#pragma once

#include <cstddef>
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

/// Whether each output has `rows` as its first dimension.
bool hasRows(const Outputs& outputs, std::size_t rows);

/// A view of some of the rows.
Outputs sliceRows(const Outputs& outputs, std::size_t first, std::size_t count);

}  // namespace pyplex::server
