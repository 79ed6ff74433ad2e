#include "loader/link/loaded_object.h"

#include <fnmatch.h>

#include <unordered_set>

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {
namespace {

void addInPostorder(LoadedObject* object, std::unordered_set<LoadedObject*>& seen,
                    ObjectList& order) {
  if (!seen.insert(object).second) return;
  for (LoadedObject* dependency : object->dependencies) addInPostorder(dependency, seen, order);
  order.push_back(object);
}

}  // namespace

LoadedObject::LoadedObject(LinkMap& owner, std::string file,
                           std::unique_ptr<MappedImage> privateCopy)
    : links(owner), path(std::move(file)), mapped(std::move(privateCopy)), image(*mapped) {
  findWrappers();
}

void LoadedObject::findWrappers() {
  for (const Wrapper& wrapper : links.wrappers) {
    if (image.dynamic.soname && fnmatch(wrapper.library, image.dynamic.soname, 0) == 0) {
      wrappings_.push_back({wrapper});
    }
  }
}

LoadedObject::LoadedObject(LinkMap& owner, const HostLibrary& library, std::string reason)
    : links(owner),
      path(library.path),
      host(&library),
      image(library),
      sharedBecause(std::move(reason)) {}

std::uintptr_t LoadedObject::addressOf(const Elf64_Sym& symbol) {
  const std::uintptr_t address = image.addressOf(symbol);
  for (auto& [wrapper, wrapped, thunk] : wrappings_) {
    if (std::string_view(wrapper.symbol) != symbols().string(symbol.st_name)) continue;
    if (!thunk) {
      wrapped = {reinterpret_cast<decltype(Wrapped::original)>(address), links.id};
      thunk.emplace(reinterpret_cast<Thunk::Direct>(wrapper.function), &wrapped);
    }
    return thunk->address();
  }
  return address;
}

bool LoadedObject::hasName(std::string_view name) const {
  return name == path || (image.dynamic.soname && name == image.dynamic.soname) ||
         std::find(aliases.begin(), aliases.end(), name) != aliases.end();
}

const ObjectList& LoadedObject::searchList() {
  if (!searchList_.empty()) return searchList_;
  ObjectList list = {this};
  std::unordered_set<LoadedObject*> seen = {this};
  for (std::size_t i = 0; i < list.size(); ++i) {
    for (LoadedObject* dependency : list[i]->dependencies) {
      if (seen.insert(dependency).second) list.push_back(dependency);
    }
  }
  for (LoadedObject* filter : ObjectList(list)) {
    for (LoadedObject* filtee : filter->filtees) {
      const auto first = std::find(list.begin(), list.end(), filter);
      const auto found = std::find(first, list.end(), filtee);
      if (found != list.end()) std::rotate(first, found, found + 1);
    }
  }
  return searchList_ = std::move(list);
}

// Starting from the end of the search list gives glibc's order among unrelated libraries.
const ObjectList& LoadedObject::dependenciesFirst() {
  if (!dependenciesFirst_.empty()) return dependenciesFirst_;
  ObjectList order;
  std::unordered_set<LoadedObject*> seen = {this};
  const ObjectList& list = searchList();
  for (auto each = list.rbegin(); each != list.rend(); ++each) addInPostorder(*each, seen, order);
  order.push_back(this);
  return dependenciesFirst_ = std::move(order);
}

void LoadedObject::use(LoadedObject& other) {
  if (&other != this && !other.noDelete && !contains(used, &other)) used.push_back(&other);
}

}  // namespace pyplex::loader::detail
