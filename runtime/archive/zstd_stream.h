// Decompresses a .zst file.
#pragma once

#include "runtime/archive/files.h"
#include "runtime/archive/memory_budget.h"

namespace pyplex::archive {

/// Gives the zip file inside `input`. Throws FormatError as soon as it shows that there is none, or
/// that it is larger than the budget.
MemoryFile decompressZip(const Input& input, const MemoryBudget& budget);

}  // namespace pyplex::archive
