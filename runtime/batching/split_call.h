// A call that has more rows than a batch may: it runs as several, whose results are joined.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <functional>

namespace pyplex::detail {

/// Starts one call of the model, as ReplicatedObj::callAsync does.
using StartCall = std::function<void(Args, Kwargs, const CallOptions&, ResultCallback)>;

struct SplitSizes {
  /// Of the whole call, and the maximum of each part.
  std::size_t rows;
  std::size_t maxRows;
  /// How many parts may wait or run at a time.
  std::size_t concurrency;
};

/// As ReplicatedObj::callAsync. If the parts' results do not follow their rows, or cannot be
/// joined, the call runs once more, whole.
void callInParts(StartCall start, SplitSizes sizes, Args args, Kwargs kwargs,
                 const CallOptions& options, ResultCallback done);

}  // namespace pyplex::detail
