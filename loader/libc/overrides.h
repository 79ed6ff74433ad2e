// The parts of glibc that each namespace gets its own version of.
//
// Whenever a lookup ends in glibc, by a relocation or by dlsym, the namespace's table of overrides
// is asked first. Each file in this folder has one topic, and ends with a function that adds the
// topic to the table. ProcessState's constructor calls those functions.
#pragma once

#include <cerrno>
#include <map>
#include <unordered_map>

#include "loader/link/loaded_object.h"

namespace pyplex::loader::detail {

/// What a symbol binds to. Exactly one of `address`, `handler` and `onCall` is set.
struct Override {
  /// A variable, or a function. A function gets `context`, if that is set, as a fourth argument
  /// after the caller's three or fewer.
  std::uintptr_t address = 0;
  /// Gets `context` or, if that is null, the calling library.
  Thunk::Handler handler = nullptr;
  /// Is told of each call, which then goes on to glibc's own function.
  void (*onCall)(void* context, const char* name) noexcept = nullptr;
  void* context = nullptr;
  /// If it is set and says no, the library gets glibc's own.
  bool (*applies)(LoadedObject& user) = nullptr;
  /// If it is set, the symbol's other versions stay glibc's own.
  std::uintptr_t onlyInPlaceOf = 0;
};

/// One namespace's overrides. Its load lock guards them.
class OverrideTable {
 public:
  /// The names are string literals. An entry replaces an earlier one with the same name.
  void add(std::initializer_list<const char*> names, const Override& entry);
  /// The address that `user` gets for one of glibc's symbols.
  std::uintptr_t bind(LoadedObject& user, const HostLibrary& library, const Elf64_Sym& symbol);

 private:
  struct WatchedCall {
    const Override& entry;
    const char* name;
    std::uintptr_t target;
    std::optional<Thunk> thunk{};
  };
  std::uintptr_t addressOf(const Override& entry, LoadedObject& user);
  std::uintptr_t watch(const Override& entry, const char* name, std::uintptr_t target);

  std::unordered_map<std::string_view, Override> byName_;
  /// Each is made on first use.
  std::map<const void*, Thunk> thunks_;
  /// By the address of glibc's function, since each version of a symbol has its own.
  std::map<std::uintptr_t, WatchedCall> watchedCalls_;
};

class Environment;
class ExitHandlers;
class Heap;
class SignalTable;
struct ProcessState;

void addAllocationOverrides(OverrideTable& table, Heap& heap);
void addBrokenPipeOverrides(OverrideTable& table, SignalTable& signals);
void addDlOverrides(OverrideTable& table, LinkMap& links);
void addEnvironmentOverrides(OverrideTable& table, Environment& environment);
void addExecOverrides(OverrideTable& table, ProcessState& process);
void addExitOverrides(OverrideTable& table, ExitHandlers& handlers);
void addForkOverrides(OverrideTable& table, ProcessState& process);
void addSignalMaskOverrides(OverrideTable& table, SignalTable& signals);
void addSignalOverrides(OverrideTable& table, SignalTable& signals);
void addThreadOverrides(OverrideTable& table, ProcessState& process);
void addThreadExitOverrides(OverrideTable& table, ProcessState& process);
void addTimerOverrides(OverrideTable& table, ProcessState& process);
void addUnwindingOverrides(OverrideTable& table, LinkMap& links);

/// How a C function reports an errno value: 0 for none, else -1 with errno set.
inline int resultOf(int error) noexcept {
  if (error != 0) errno = error;
  return error == 0 ? 0 : -1;
}

template <typename Result, typename Context, typename... Parameters, std::size_t... kIndexes>
std::uintptr_t callUnpacked(Result (*function)(Context&, Parameters...), Context& context,
                            [[maybe_unused]] CallArguments arguments,
                            std::index_sequence<kIndexes...>) {
  if constexpr (std::is_void_v<Result>) {
    function(context, arguments.get<Parameters>(kIndexes)...);
    return 0;
  } else if constexpr (std::is_pointer_v<Result>) {
    return reinterpret_cast<std::uintptr_t>(
        function(context, arguments.get<Parameters>(kIndexes)...));
  } else {
    return function(context, arguments.get<Parameters>(kIndexes)...);
  }
}

template <typename Result, typename Context, typename... Parameters>
std::index_sequence_for<Parameters...> parametersOf(Result (*)(Context&, Parameters...));

template <auto kFunction, typename Context>
std::uintptr_t handlerFor(void* context, CallArguments arguments) {
  using Indexes = decltype(parametersOf(kFunction));
  return callUnpacked(kFunction, *static_cast<Context*>(context), arguments, Indexes());
}

/// For a variable, or a function that needs to know nothing of its caller.
template <typename T>
Override plain(T* address) {
  return {.address = reinterpret_cast<std::uintptr_t>(address)};
}

/// For a function that takes a part of the namespace's state, and then the C function's own
/// parameters, which must be integers or pointers. It must not throw.
template <auto kFunction, typename Context>
Override withContext(Context& context) {
  return {.handler = handlerFor<kFunction, Context>, .context = &context};
}

/// The same for a function that takes the calling library first.
template <auto kFunction>
Override withCaller() {
  return {.handler = handlerFor<kFunction, LoadedObject>};
}

}  // namespace pyplex::loader::detail
