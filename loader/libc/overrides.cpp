#include "loader/libc/overrides.h"

#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

struct AllOverrides {
  AllOverrides() {
    for (const auto topic :
         {allocationOverrides, brokenPipeOverrides, dlOverrides, environmentOverrides,
          exitOverrides, mappingOverrides, processOverrides, retentionOverrides,
          signalMaskOverrides, signalOverrides, threadOverrides, timerOverrides,
          unwindingOverrides}) {
      for (const Override& entry : topic()) byName.emplace(entry.name, entry);
    }
  }

  std::unordered_map<std::string_view, Override> byName;
};

const Override* findOverride(std::string_view name) {
  const auto& byName = immortal<AllOverrides>().byName;
  const auto found = byName.find(name);
  return found == byName.end() ? nullptr : &found->second;
}

std::uintptr_t bindOverride(const Override& entry, LoadedObject& user) {
  if (entry.fourthArgument) {
    const Thunk::Direct direct = {entry.function};
    return user.space.overrideThunks.try_emplace(&entry, direct, entry.fourthArgument(user.space))
        .first->second.address();
  }
  if (entry.function) return reinterpret_cast<std::uintptr_t>(entry.function);
  if (entry.variable) return reinterpret_cast<std::uintptr_t>(entry.variable(user.space));
  OverrideThunks& thunks = entry.perLibrary ? user.overrideThunks : user.space.overrideThunks;
  void* context = entry.perLibrary ? static_cast<void*>(&user) : &user.space;
  return thunks.try_emplace(&entry, entry.handler, context).first->second.address();
}

std::uintptr_t noteRetainingCall(void* context) noexcept {
  const auto& call = *static_cast<RetainingCall*>(context);
  call.teardown.pin(call.name);
  return call.target;
}

std::uintptr_t bindRetainingCall(const Override& entry, NamespaceState& space,
                                 std::uintptr_t target) {
  const char* name = entry.name.data();  // a literal's, so it ends with a zero
  RetainingCall& call =
      space.retainingCalls.try_emplace(target, RetainingCall{space.teardown, name, target})
          .first->second;
  if (!call.thunk) call.thunk.emplace(Thunk::Resolver{noteRetainingCall}, &call);
  return call.thunk->address();
}

}  // namespace

std::uintptr_t bindGlibcSymbol(LoadedObject& user, const HostLibrary& library,
                               const Elf64_Sym& symbol) {
  const Override* entry = findOverride(library.dynamic.symbols.string(symbol.st_name));
  if (!entry || (entry->applies && !entry->applies(user))) return library.bind(symbol);
  if (entry->retains) return bindRetainingCall(*entry, user.space, library.bind(symbol));
  return bindOverride(*entry, user);
}

}  // namespace pyplex::loader::detail
