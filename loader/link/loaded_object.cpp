#include "loader/link/loaded_object.h"

#include <algorithm>
#include <unordered_set>

#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

int argumentCount = 0;
char** arguments = nullptr;

// glibc passes these to every constructor, and some runtimes (Rust's, Go's) rely on that.
[[gnu::constructor]] void rememberArguments(int count, char** values) {
  argumentCount = count;
  arguments = values;
}

void addInPostorder(LoadedObject* object, std::unordered_set<LoadedObject*>& seen,
                    ObjectList& order) {
  if (!seen.insert(object).second) return;
  for (LoadedObject* dependency : object->dependencies) addInPostorder(dependency, seen, order);
  order.push_back(object);
}

// Old toolchains end their tables with 0 or -1.
bool isFunction(std::uintptr_t entry) { return entry != 0 && entry != UINTPTR_MAX; }

// An exception cannot pass from a namespace's C++ runtime into ours, so these are noexcept.
void callConstructor(std::uintptr_t function, char** environment) noexcept {
  if (!isFunction(function)) return;
  reinterpret_cast<void (*)(int, char**, char**)>(function)(argumentCount, arguments, environment);
}

void callDestructor(std::uintptr_t function) noexcept {
  if (isFunction(function)) reinterpret_cast<void (*)()>(function)();
}

}  // namespace

LoadedObject::LoadedObject(NamespaceState& owner, std::string file,
                           std::unique_ptr<MappedImage> privateCopy)
    : space(owner), path(std::move(file)), mapped(std::move(privateCopy)), image(*mapped) {
  noDelete = image.dynamic.noDelete;
  fillPublicEntry();
}

LoadedObject::LoadedObject(NamespaceState& owner, const HostLibrary& library, std::string reason)
    : space(owner),
      path(library.path),
      host(&library),
      image(library),
      sharedBecause(std::move(reason)) {
  noDelete = true;
  fillPublicEntry();
}

void LoadedObject::fillPublicEntry() {
  publicEntry.l_addr = image.bias;
  publicEntry.l_name = const_cast<char*>(path.c_str());
  publicEntry.l_ld = static_cast<Elf64_Dyn*>(image.segmentAddress(PT_DYNAMIC));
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
  if (&other == this || other.noDelete) return;
  if (std::find(used.begin(), used.end(), &other) == used.end()) used.push_back(&other);
}

void LoadedObject::runConstructors() {
  if (std::exchange(constructed_, true)) return;
  if (host) return space.announceSharedLibrary(*this);
  constructionRank = ++space.constructedCount;
  trace(space.id, "initialising ", path);
  if (image.dynamic.init)
    callConstructor(image.bias + image.dynamic.init, space.environment.entries);
  for (std::uintptr_t function : image.dynamic.initArray) {
    callConstructor(function, space.environment.entries);
  }
}

void LoadedObject::runDestructors() {
  if (std::exchange(constructionRank, 0) == 0) return;
  trace(space.id, "finalising ", path);
  std::for_each(image.dynamic.finiArray.rbegin(), image.dynamic.finiArray.rend(), callDestructor);
  if (image.dynamic.fini) callDestructor(image.bias + image.dynamic.fini);
}

}  // namespace pyplex::loader::detail
