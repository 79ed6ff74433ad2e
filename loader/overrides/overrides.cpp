#include "loader/overrides/overrides.h"

#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

struct AllOverrides {
  AllOverrides() {
    for (const auto topic : {brokenPipeOverrides, dlOverrides, environmentOverrides, exitOverrides,
                             processOverrides, signalMaskOverrides, signalOverrides,
                             threadOverrides, timerOverrides, unwindingOverrides}) {
      for (const Override& entry : topic()) byName.emplace(entry.name, entry);
    }
  }

  std::unordered_map<std::string_view, Override> byName;
};

}  // namespace

const Override* findOverride(std::string_view name) {
  const auto& byName = immortal<AllOverrides>().byName;
  const auto found = byName.find(name);
  return found == byName.end() ? nullptr : &found->second;
}

std::uintptr_t bindOverride(const Override& entry, LoadedObject& user) {
  if (entry.function) return reinterpret_cast<std::uintptr_t>(entry.function);
  if (entry.variable) return reinterpret_cast<std::uintptr_t>(entry.variable(user.space));
  OverrideThunks& thunks = entry.perLibrary ? user.overrideThunks : user.space.overrideThunks;
  void* context = entry.perLibrary ? static_cast<void*>(&user) : &user.space;
  return thunks.try_emplace(&entry, entry.handler, context).first->second.address();
}

}  // namespace pyplex::loader::detail
