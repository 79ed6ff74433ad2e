#include "loader/libc/overrides.h"

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

void OverrideTable::add(std::initializer_list<const char*> names, const Override& entry) {
  for (const char* name : names) byName_.insert_or_assign(name, entry);
}

std::uintptr_t OverrideTable::bind(LoadedObject& user, const HostLibrary& library,
                                   const Elf64_Sym& symbol) {
  const std::uintptr_t original = library.bind(symbol);
  const auto found = byName_.find(library.dynamic.symbols.string(symbol.st_name));
  if (found == byName_.end()) return original;
  const Override& entry = found->second;
  if (entry.applies && !entry.applies(user)) return original;
  if (entry.onlyInPlaceOf != 0 && entry.onlyInPlaceOf != original) return original;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are string literals
  const char* name = found->first.data();
  const std::uintptr_t address =
      entry.onCall ? watch(entry, name, original) : addressOf(entry, user);
  user.links.index.addStandIn(address, original);
  return address;
}

std::uintptr_t OverrideTable::addressOf(const Override& entry, LoadedObject& user) {
  if (entry.handler) {
    auto& thunks = entry.context ? thunks_ : user.overrideThunks;
    void* context = entry.context ? entry.context : &user;
    return thunks.try_emplace(&entry, entry.handler, context).first->second.address();
  }
  if (!entry.context) return entry.address;
  const auto direct = reinterpret_cast<Thunk::Direct>(entry.address);
  return thunks_.try_emplace(&entry, direct, entry.context).first->second.address();
}

std::uintptr_t OverrideTable::watch(const Override& entry, const char* name,
                                    std::uintptr_t target) {
  const Thunk::Resolver report = [](void* context) noexcept {
    const auto& made = *static_cast<WatchedCall*>(context);
    made.entry.onCall(made.entry.context, made.name);
    return made.target;
  };
  auto& call = watchedCalls_.try_emplace(target, WatchedCall{entry, name, target}).first->second;
  if (!call.thunk) call.thunk.emplace(report, &call);
  return call.thunk->address();
}

}  // namespace pyplex::loader::detail
