// The parts of glibc that each namespace gets its own version of.
//
// Whenever a lookup ends in glibc, by any relocation or by dlsym, the symbol's name is tried here
// first. Each file in this folder has one topic and one table. To add a topic, add its table below
// and to the list in overrides.cpp.
#pragma once

#include <string_view>
#include <vector>

#include "loader/link/loaded_object.h"

namespace pyplex::loader::detail {

/// Exactly one of `function`, `handler`, `variable` and `retains` is set.
struct Override {
  std::string_view name;
  void (*function)() = nullptr;
  /// Gives `function` a fourth argument, after the caller's three or fewer.
  void* (*fourthArgument)(NamespaceState&) = nullptr;
  /// Its context is the calling library if `perLibrary` is set, else the namespace.
  Thunk::Handler handler = nullptr;
  bool perLibrary = false;
  void* (*variable)(NamespaceState&) = nullptr;
  /// glibc's own function, a call of which keeps the namespace's memory for good.
  bool retains = false;
  /// If it is set and says no, the library gets glibc's own.
  bool (*applies)(LoadedObject& user) = nullptr;
};

using OverrideTable = std::vector<Override>;

OverrideTable allocationOverrides();
OverrideTable brokenPipeOverrides();
OverrideTable dlOverrides();
OverrideTable environmentOverrides();
OverrideTable exitOverrides();
OverrideTable mappingOverrides();
OverrideTable processOverrides();
OverrideTable retentionOverrides();
OverrideTable signalMaskOverrides();
OverrideTable signalOverrides();
OverrideTable threadOverrides();
OverrideTable timerOverrides();
OverrideTable unwindingOverrides();

/// The address that `user` gets for one of glibc's symbols. The caller holds the load lock.
std::uintptr_t bindGlibcSymbol(LoadedObject& user, const HostLibrary& library,
                               const Elf64_Sym& symbol);

/// For Override::applies.
bool hasPrivateHeap(LoadedObject& user);

/// For a function that is the same in every namespace.
template <typename Function>
Override plain(std::string_view name, Function* function) {
  return {.name = name, .function = reinterpret_cast<void (*)()>(function)};
}

template <typename Result, typename Context, typename... Parameters, std::size_t... kIndexes>
std::uintptr_t callUnpacked(Result (*function)(Context&, Parameters...), void* context,
                            [[maybe_unused]] CallArguments arguments,
                            std::index_sequence<kIndexes...>) {
  Context& first = *static_cast<Context*>(context);
  if constexpr (std::is_void_v<Result>) {
    function(first, arguments.get<Parameters>(kIndexes)...);
    return 0;
  } else if constexpr (std::is_pointer_v<Result>) {
    return reinterpret_cast<std::uintptr_t>(
        function(first, arguments.get<Parameters>(kIndexes)...));
  } else {
    return function(first, arguments.get<Parameters>(kIndexes)...);
  }
}

template <typename Result, typename Context, typename... Parameters>
auto parametersOf(Result (*)(Context&, Parameters...))
    -> std::pair<Context*, std::index_sequence_for<Parameters...>>;

/// For a function that takes the caller's NamespaceState& or LoadedObject&, and then the C
/// function's own parameters, which must be integers or pointers. It must not throw.
template <auto kFunction>
Override withCaller(std::string_view name) {
  using Shape = decltype(parametersOf(kFunction));
  const Thunk::Handler handler = [](void* context, CallArguments arguments) {
    return callUnpacked(kFunction, context, arguments, typename Shape::second_type());
  };
  return {.name = name,
          .handler = handler,
          .perLibrary = std::is_same_v<typename Shape::first_type, LoadedObject*>};
}

}  // namespace pyplex::loader::detail
