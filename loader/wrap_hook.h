// For the runtime. It is exported from the library, but not installed.
#pragma once

#include <pyplex/loader.h>

#include <cstdint>
#include <span>

namespace pyplex::loader::detail {

/// What a wrapper is told about the function that it stands in for.
struct Wrapped {
  /// It takes up to three integers or pointers, and ignores the others.
  int (*original)(std::uintptr_t, std::uintptr_t, std::uintptr_t);
  /// Differs between namespaces.
  int space;
};

struct Wrapper {
  /// A glob pattern over sonames, and a function that such a library defines.
  const char* library;
  const char* symbol;
  int (*function)(std::uintptr_t, std::uintptr_t, std::uintptr_t, const Wrapped&) noexcept;
};

/// Code that refers to one of these functions of a private library gets its wrapper, as it would
/// get a preloaded library's function. Call it once, before the first load. `wrappers` must never
/// go.
[[gnu::visibility("default")]] void wrapFunctions(Namespace& space,
                                                  std::span<const Wrapper> wrappers);

}  // namespace pyplex::loader::detail
