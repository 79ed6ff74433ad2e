#include "loader/link/loaded_object.h"

#include <unordered_set>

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
    : links(owner), path(std::move(file)), mapped(std::move(privateCopy)), image(*mapped) {}

LoadedObject::LoadedObject(LinkMap& owner, const HostLibrary& library, std::string reason)
    : links(owner),
      path(library.path),
      host(&library),
      image(library),
      sharedBecause(std::move(reason)) {}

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
