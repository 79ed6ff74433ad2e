#include "loader/namespace_state.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/auxv.h>

#include <algorithm>
#include <list>
#include <unordered_set>

#include "loader/link/load_transaction.h"
#include "loader/tls/keys.h"

namespace pyplex::loader::detail {
namespace {

int nextId() {
  static std::atomic<int> count{0};
  return count.fetch_add(1, std::memory_order_relaxed);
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

bool contains(const ObjectList& list, const LoadedObject* object) {
  return std::find(list.begin(), list.end(), object) != list.end();
}

}  // namespace

NamespaceState& NamespaceState::create(NamespaceOptions options) try {
  reserveThreadKey();
  HostLibrary::loader();  // found now, so that no unwinder has to wait for glibc's lock
  // The list keeps every namespace reachable, which is what leak checkers ask for.
  using Namespaces = std::list<std::unique_ptr<NamespaceState>>;
  Namespaces created(1);
  created.front().reset(new NamespaceState(std::move(options)));
  Namespaces& all = immortal<Namespaces>();
  const std::lock_guard lock(processMutex());
  all.splice(all.end(), created);
  return *all.back();
} catch (const FileError& error) {
  throw LoadError(concat("cannot create a namespace in this program: ", error.what()));
}

NamespaceState::NamespaceState(NamespaceOptions namespaceOptions)
    : id(nextId()),
      options(std::move(namespaceOptions)),
      heap(options.privateHeap ? std::make_unique<Heap>() : nullptr),
      environment(tableMutex, options.environment) {
  objects.push_back(std::make_unique<LoadedObject>(*this, HostLibrary::program(), "the program"));
  program_ = objects.front().get();
  if (!options.executable.empty()) {
    program_->searchRules = SearchRules::ofProgram(options.executable);
  }
  if (!getauxval(AT_SECURE)) {
    libraryPath = program_->searchRules.parseList(environment.get("LD_LIBRARY_PATH"), ":;");
  }
  link(LIBC_SO, RTLD_NOW | RTLD_GLOBAL, *program_);
}

LoadedObject* NamespaceState::link(const std::string& name, int mode, const LoadedObject& caller) {
  LoadTransaction transaction(*this, mode);
  LoadedObject* root = transaction.findRoot(name, caller);
  if (!root) return nullptr;
  ++root->openCount;
  if (root == program_) return root;
  transaction.link(*root);
  if (mode & RTLD_NODELETE) root->noDelete = true;
  if (mode & RTLD_GLOBAL) {
    for (LoadedObject* object : root->searchList()) {
      if (!std::exchange(object->global, true)) globalScope.push_back(object);
    }
  }
  return root;
}

LoadedObject* NamespaceState::open(const std::string& name, int mode, const LoadedObject& caller) {
  const std::lock_guard lock(loadLock);
  if (unmapped_) throw LoadError("cannot load " + name + ": the namespace has been released");
  LoadedObject* root = link(name, mode, caller);
  if (root && root != program_) {
    for (LoadedObject* object : root->dependenciesFirst()) object->runConstructors();
  }
  return root;
}

void NamespaceState::announceSharedLibrary(LoadedObject& object) const noexcept {
  if (options.onSharedLibrary) options.onSharedLibrary(libraryFor(object));
}

LoadedObject& NamespaceState::objectFor(void* handle) const {
  for (const auto& object : objects) {
    if (object->handle() == handle) return *object;
  }
  throw LoadError("the handle is not of a library that is open in this namespace");
}

void NamespaceState::publish() {
  ObjectList all;
  for (const auto& object : objects) all.push_back(object.get());
  index.publish(std::move(all));
}

void NamespaceState::close(LoadedObject& object) {
  const std::lock_guard lock(loadLock);
  if (object.openCount == 0) throw LoadError(object.path + " is not open");
  if (--object.openCount > 0 || unloading_ || finalized_) return;
  // Destructors may open and close libraries, so we look again after each.
  ObjectList unused = findUnused();
  while (LoadedObject* next = lastConstructed(unused)) {
    unloading_ = true;
    next->runDestructors();
    unloading_ = false;
    unused = findUnused();
  }
  if (!unused.empty()) unload(unused);
}

ObjectList NamespaceState::findUnused() const {
  ObjectList pending;
  for (const auto& object : objects) {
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
  for (const auto& object : objects) {
    if (!needed.contains(object.get())) unused.push_back(object.get());
  }
  return unused;
}

void NamespaceState::unload(const ObjectList& unused) {
  ObjectList remaining;
  for (const auto& object : objects) {
    if (!contains(unused, object.get())) remaining.push_back(object.get());
  }
  index.publish(remaining);
  for (LoadedObject* object : remaining) {
    if (contains(unused, object->scopeRoot)) object->scopeRoot = object;
  }
  for (const LoadedObject* object : unused) {
    trace(id, "unloading ", object->path);
    forgetKeyDestructors(object->image.extent);
    exitHandlers.forget(object->image.extent);
    signals.forget(object->image.extent);
  }
  std::erase_if(globalScope, [&](const LoadedObject* each) { return contains(unused, each); });
  std::erase_if(objects, [&](const auto& each) { return contains(unused, each.get()); });
}

// The same order as exit(): this thread's variables, exit handlers, then each library's
// destructors.
void NamespaceState::finalize() {
  {
    const std::lock_guard lock(loadLock);
    if (std::exchange(finalized_, true)) return;
  }
  runThreadDestructors(this);
  if (!exitGate.close()) return;
  exitHandlers.run(nullptr);
  const std::lock_guard lock(loadLock);
  while (LoadedObject* next = lastConstructed(objects)) next->runDestructors();
}

}  // namespace pyplex::loader::detail
