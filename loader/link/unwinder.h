#pragma once

#include <unwind.h>

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

/// A namespace's own libgcc. The host's would stop at the first frame of a private library.
struct Unwinder {
  /// Loads libgcc if need be, and otherwise takes no lock. Empty if there is none, or if the load
  /// lock stays taken, as when a constructor is waiting for this thread.
  static std::optional<Unwinder> of(LinkMap& links) noexcept;

  decltype(&_Unwind_Backtrace) walk;
  decltype(&_Unwind_ForcedUnwind) unwind;
  // What those two tell of a frame.
  decltype(&_Unwind_GetIP) programCounter;
  decltype(&_Unwind_GetCFA) stackPointer;
  decltype(&_Unwind_GetLanguageSpecificData) cleanupTable;
};

}  // namespace pyplex::loader::detail
