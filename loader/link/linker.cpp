#include "loader/link/linker.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <unordered_set>

#include "loader/link/common_pages.h"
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
  const std::size_t threadsBefore = links.threadsStarted;
  if (dynamic.init) callConstructor(object.image.bias + dynamic.init, links.hooks.environment());
  for (const auto each : dynamic.initArray) callConstructor(each, links.hooks.environment());
  if (links.threadsStarted == threadsBefore) {
    object.commonPages = shareCommonPages(object.image, object.path);
  }
}

void runDestructors(LoadedObject& object) {
  object.constructionRank = 0;
  trace(object.links.id, "finalising ", object.path);
  const DynamicTable& dynamic = object.image.dynamic;
  std::for_each(dynamic.finiArray.rbegin(), dynamic.finiArray.rend(), callDestructor);
  if (dynamic.fini) callDestructor(object.image.bias + dynamic.fini);
}

// The library whose destructors are due first, or null. As in glibc, they go in load order, except
// that a library waits for those that need it. So a plug-in outlives the library that opened it.
template <typename Objects>
LoadedObject* nextToDestroy(const Objects& objects) {
  ObjectList due;
  std::unordered_set<const LoadedObject*> needed, used;
  for (const auto& object : objects) {
    if (object->constructionRank == 0) continue;
    due.push_back(&*object);
    needed.insert(object->dependencies.begin(), object->dependencies.end());
    used.insert(object->used.begin(), object->used.end());
  }
  // In a cycle, a bound symbol counts for less than a DT_NEEDED entry.
  for (const bool minding : {true, false}) {
    for (LoadedObject* object : due) {
      if (!needed.contains(object) && !(minding && used.contains(object))) return object;
    }
  }
  const auto last = std::max_element(due.begin(), due.end(), [](const auto* a, const auto* b) {
    return a->constructionRank < b->constructionRank;
  });
  return last == due.end() ? nullptr : *last;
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
    std::erase_if(object->laterRoots, [&](const auto* each) { return contains(unused, each); });
  }
  for (const LoadedObject* object : unused) {
    trace(links.id, "unloading ", object->path);
    links.hooks.onUnload(object->image.extent);
  }
  std::erase_if(links.globalScope, [&](const auto* each) { return contains(unused, each); });
  std::erase_if(links.objects, [&](const auto& each) { return contains(unused, each.get()); });
}

// What follows a successful link. It cannot fail.
void commit(LoadedObject& root, int mode) noexcept {
  LinkMap& links = root.links;
  if (mode & RTLD_NODELETE) root.noDelete = true;
  for (LoadedObject* object : root.searchList()) {
    if ((mode & RTLD_GLOBAL) && !std::exchange(object->global, true)) {
      links.globalScope.push_back(object);
    }
    if (!links.unwinder.load() && object->hasName(LIBGCC_S_SO)) {
      object->noDelete = true;
      links.unwinder.store(object);
    }
  }
}

// Whether the namespace loads an entry of LD_PRELOAD. It passes over a missing one, as ld.so does.
// It leaves one such as jemalloc to the host, whose copy already replaces glibc's functions here.
bool suitsNamespace(LinkMap& links, const std::string& name) try {
  LoadTransaction trial(links, RTLD_LAZY);
  const LoadedObject& library = *trial.findRoot(name, links.program());
  if (library.host && library.host->mayKeepPointers()) return true;  // the user has it shared
  const SymbolTable& libc = links.globalScope.front()->symbols();
  for (std::size_t i = 1, count = libc.hashedCount(); i < count; ++i) {
    const SymbolQuery query = libc.queryFor(i);
    if (ELF64_ST_TYPE(libc.at(i).st_info) == STT_OBJECT || !library.symbols().find(query)) continue;
    // glibc keeps some plain names, such as `advance`, for old programs alone.
    if (!libc.find({query.name, nullptr, SymbolQuery::Purpose::Dlsym})) continue;
    trace(links.id, "leaving the preload ", name, " to the host: it defines ", query.name);
    return false;
  }
  return true;
} catch (const LoadError& error) {
  trace(links.id, "passing over a preload: ", error.what());
  return false;
}

}  // namespace

LoadedObject* linkLibrary(const LoadedObject& caller, const std::string& name, int mode) {
  LinkMap& links = caller.links;
  LoadTransaction transaction(links, mode);
  LoadedObject* root = transaction.findRoot(name, caller);
  if (!root) return nullptr;
  if (root != &links.program()) {
    transaction.link(*root);
    commit(*root, mode);
  }
  ++root->openCount;
  return root;
}

void preloadLibraries(LinkMap& links, const char* list) try {
  const std::lock_guard lock(links.loadLock);
  std::vector<std::string> names = links.program().searchRules.parseList(list, " :");
  std::erase_if(names, [&](const std::string& name) { return !suitsNamespace(links, name); });
  if (names.empty()) return;
  // They may use each other's symbols, so they are linked as one: the first needs the others.
  constexpr int kMode = RTLD_LAZY | RTLD_GLOBAL | RTLD_NODELETE;
  LoadTransaction transaction(links, kMode);
  LoadedObject& first = *transaction.findRoot(names.front(), links.program());
  for (const std::string& name : names) {
    LoadedObject* other = transaction.findRoot(name, links.program());
    if (other != &first) first.dependencies.push_back(other);
  }
  transaction.link(first);
  commit(first, kMode);
  for (LoadedObject* object : first.dependenciesFirst()) runConstructors(*object);
} catch (const LoadError& error) {
  // They may be meant for the host, and need its symbols.
  trace(links.id, "passing over the preloads: ", error.what());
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
  while (LoadedObject* next = nextToDestroy(unused)) {
    const LinkMap::State before = std::exchange(links.state, LinkMap::State::Unloading);
    runDestructors(*next);
    if (links.state == LinkMap::State::Unloading) links.state = before;
    unused = findUnused(links);
  }
  if (!unused.empty()) unload(links, unused);
}

void runAllDestructors(LinkMap& links) {
  const std::lock_guard lock(links.loadLock);
  while (LoadedObject* next = nextToDestroy(links.objects)) runDestructors(*next);
}

}  // namespace pyplex::loader::detail
