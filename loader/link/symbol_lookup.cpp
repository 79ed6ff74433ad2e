#include "loader/link/symbol_lookup.h"

namespace pyplex::loader::detail {
namespace {

Definition firstUniqueDefinition(const char* name, const Definition& found) {
  const Definition& first =
      found.object->links.uniqueSymbols.try_emplace(name, found).first->second;
  first.object->noDelete = true;
  return first;
}

}  // namespace

ObjectList lookupScope(LoadedObject& object) {
  const ObjectList& global = object.links.globalScope;
  const ObjectList& local = object.scopeRoot->searchList();
  ObjectList scope = object.deepBind ? local : global;
  for (LoadedObject* each : object.deepBind ? global : local) {
    if (object.deepBind || !each->global) scope.push_back(each);
  }
  for (LoadedObject* root : object.laterRoots) {
    scope.insert(scope.end(), root->searchList().begin(), root->searchList().end());
  }
  return scope;
}

Definition lookUp(const SymbolQuery& query, std::span<LoadedObject* const> scope) {
  for (LoadedObject* object : scope) {
    const Elf64_Sym* symbol = object->symbols().find(query);
    if (!symbol) continue;
    if (ELF64_ST_BIND(symbol->st_info) != STB_GNU_UNIQUE) return {object, symbol};
    return firstUniqueDefinition(object->symbols().string(symbol->st_name), {object, symbol});
  }
  return {};
}

Definition lookUpReference(LoadedObject& user, std::size_t index, const ObjectList& scope) {
  const Elf64_Sym& reference = user.symbols().at(index);
  const bool bindsLocally = ELF64_ST_BIND(reference.st_info) == STB_LOCAL ||
                            ELF64_ST_VISIBILITY(reference.st_other) != STV_DEFAULT;
  if (index == STN_UNDEF || (bindsLocally && reference.st_shndx != SHN_UNDEF)) {
    return {&user, &reference};
  }
  const SymbolQuery query = user.symbols().queryFor(index);
  LoadedObject* const self = &user;
  Definition found = user.image.dynamic.symbolic ? lookUp(query, {&self, 1}) : Definition();
  if (!found) found = lookUp(query, scope);
  if (found) user.use(*found.object);
  return found;
}

std::uintptr_t addressFor(LoadedObject& user, const Definition& definition) {
  const auto& [object, symbol] = definition;
  if (definition.type() == STT_TLS && object->image.tls) {
    return reinterpret_cast<std::uintptr_t>(object->image.tls->address(symbol->st_value));
  }
  if (!object->host) return object->addressOf(*symbol);
  if (object->host->isGlibc) return user.links.hooks.bindGlibc(user, *object->host, *symbol);
  return object->host->bind(*symbol);
}

void* findSymbolIn(LoadedObject& library, const char* name) {
  const std::lock_guard lock(library.links.loadLock);
  const Definition found =
      lookUp({name, nullptr, SymbolQuery::Purpose::Dlsym}, library.searchList());
  return found ? reinterpret_cast<void*>(addressFor(library, found)) : nullptr;
}

void checkVersions(const LoadedObject& object) {
  for (const Version& version : object.symbols().versions) {
    if (!version.file || version.weak) continue;
    for (const LoadedObject* dependency : object.dependencies) {
      if (dependency->hasName(version.file) && !dependency->symbols().satisfies(version.name)) {
        throwFileError(
            concat("it needs version ", version.name, ", which ", dependency->path, " lacks"));
      }
    }
  }
}

}  // namespace pyplex::loader::detail
