#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

static std::atomic<int> namespaceCount{0};

LinkMap::LinkMap(const NamespaceOptions& options, std::mutex& tableMutex, LinkHooks linkHooks)
    : id(namespaceCount.fetch_add(1, std::memory_order_relaxed)),
      hooks(std::move(linkHooks)),
      sharedLibraryPatterns(options.sharedLibraries),
      index(tableMutex) {
  objects.push_back(std::make_unique<LoadedObject>(*this, HostLibrary::program(), "the program"));
  program_ = objects.front().get();
  if (options.executable.empty()) return;
  program_->searchRules = SearchRules::ofProgram(options.executable);
}

LoadedObject& LinkMap::objectFor(void* handle) const {
  for (const auto& object : objects) {
    if (object->handle() == handle) return *object;
  }
  throw LoadError("the handle is not of a library that is open in this namespace");
}

void LinkMap::publish(const ObjectList& leaving) {
  ObjectList listed;
  for (const auto& object : objects) {
    if (!contains(leaving, object.get())) listed.push_back(object.get());
  }
  index.publish(std::move(listed));
}

void LinkMap::clear() noexcept {
  state = State::Released;
  unwinder = nullptr;
  index.forgetStandIns();
  globalScope = ObjectList();
  uniqueSymbols = decltype(uniqueSymbols)();
  for (const auto& object : objects) {
    if (object->mapped && object->image.tls) object->image.tls->closeLater();
  }
  objects.resize(1);
}

}  // namespace pyplex::loader::detail
