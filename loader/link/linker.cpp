#include "loader/link/linker.h"

#include <dlfcn.h>

#include <algorithm>
#include <unordered_set>

#include "loader/link/load_transaction.h"

namespace pyplex::loader::detail {
namespace {

int argumentCount = 0;
char** arguments = nullptr;

// glibc passes these to every constructor, and some runtimes (Rust's, Go's) rely on that.
[[gnu::constructor]] void rememberArguments(int count, char** values) {
  argumentCount = count;
  arguments = values;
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

void runConstructors(LoadedObject& object) {
  if (std::exchange(object.constructed, true)) return;
  LinkMap& links = object.links;
  if (object.host) return links.hooks.onSharedLibrary(object);
  object.constructionRank = ++links.constructedCount;
  trace(links.id, "initialising ", object.path);
  const DynamicTable& dynamic = object.image.dynamic;
  if (dynamic.init) callConstructor(object.image.bias + dynamic.init, links.hooks.environment());
  for (const auto each : dynamic.initArray) callConstructor(each, links.hooks.environment());
}

void runDestructors(LoadedObject& object) {
  object.constructionRank = 0;
  trace(object.links.id, "finalising ", object.path);
  const DynamicTable& dynamic = object.image.dynamic;
  std::for_each(dynamic.finiArray.rbegin(), dynamic.finiArray.rend(), callDestructor);
  if (dynamic.fini) callDestructor(object.image.bias + dynamic.fini);
}

// The library whose destructors are due first, or null.
template <typename Objects>
LoadedObject* lastConstructed(const Objects& objects) {
  LoadedObject* last = nullptr;
  for (const auto& object : objects) {
    if (object->constructionRank > (last ? last->constructionRank : 0)) last = &*object;
  }
  return last;
}

// Mark and sweep, from the libraries that are open or cannot be unloaded.
ObjectList findUnused(const LinkMap& links) {
  ObjectList pending;
  for (const auto& object : links.objects) {
    if (object->openCount > 0 || object->noDelete ||
        object->pendingDestructors.load(std::memory_order_acquire) > 0) {
      pending.push_back(object.get());
    }
  }
  std::unordered_set<const LoadedObject*> needed;
  while (!pending.empty()) {
    const LoadedObject* object = pending.back();
    pending.pop_back();
    if (!needed.insert(object).second) continue;
    pending.insert(pending.end(), object->dependencies.begin(), object->dependencies.end());
    pending.insert(pending.end(), object->used.begin(), object->used.end());
  }
  ObjectList unused;
  for (const auto& object : links.objects) {
    if (!needed.contains(object.get())) unused.push_back(object.get());
  }
  return unused;
}

void unload(LinkMap& links, const ObjectList& unused) {
  links.publish(unused);
  for (const auto& object : links.objects) {
    if (contains(unused, object->scopeRoot)) object->scopeRoot = object.get();
  }
  for (const LoadedObject* object : unused) {
    trace(links.id, "unloading ", object->path);
    links.hooks.onUnload(object->image.extent);
  }
  std::erase_if(links.globalScope, [&](const auto* each) { return contains(unused, each); });
  std::erase_if(links.objects, [&](const auto& each) { return contains(unused, each.get()); });
}

}  // namespace

LoadedObject* linkLibrary(const LoadedObject& caller, const std::string& name, int mode) {
  LinkMap& links = caller.links;
  LoadTransaction transaction(links, mode);
  LoadedObject* root = transaction.findRoot(name, caller);
  if (!root) return nullptr;
  ++root->openCount;
  if (root == &links.program()) return root;
  transaction.link(*root);
  if (mode & RTLD_NODELETE) root->noDelete = true;
  if (mode & RTLD_GLOBAL) {
    for (LoadedObject* object : root->searchList()) {
      if (!std::exchange(object->global, true)) links.globalScope.push_back(object);
    }
  }
  return root;
}

LoadedObject* openLibrary(const LoadedObject& caller, const std::string& name, int mode) {
  const std::lock_guard lock(caller.links.loadLock);
  if (caller.links.state == LinkMap::State::Released) {
    throw LoadError("cannot load " + name + ": the namespace has been released");
  }
  LoadedObject* root = linkLibrary(caller, name, mode);
  if (root && root != &caller.links.program()) {
    for (LoadedObject* object : root->dependenciesFirst()) runConstructors(*object);
  }
  return root;
}

void closeLibrary(LinkMap& links, void* handle) {
  const std::lock_guard lock(links.loadLock);
  LoadedObject& object = links.objectFor(handle);
  if (object.openCount == 0) throw LoadError(object.path + " is not open");
  if (--object.openCount > 0 || links.state != LinkMap::State::Open) return;
  // Destructors may open and close libraries, so we look again after each.
  ObjectList unused = findUnused(links);
  while (LoadedObject* next = lastConstructed(unused)) {
    const LinkMap::State before = std::exchange(links.state, LinkMap::State::Unloading);
    runDestructors(*next);
    if (links.state == LinkMap::State::Unloading) links.state = before;
    unused = findUnused(links);
  }
  if (!unused.empty()) unload(links, unused);
}

void runAllDestructors(LinkMap& links) {
  const std::lock_guard lock(links.loadLock);
  while (LoadedObject* next = lastConstructed(links.objects)) runDestructors(*next);
}

}  // namespace pyplex::loader::detail
