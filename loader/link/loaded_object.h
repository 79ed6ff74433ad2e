#pragma once

#include <link.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "loader/link/host_library.h"
#include "loader/link/search_path.h"
#include "loader/support/thunk.h"
#include "loader/wrap_hook.h"

namespace pyplex::loader::detail {

class LinkMap;
class LoadedObject;

using ObjectList = std::vector<LoadedObject*>;

inline bool contains(const ObjectList& list, const LoadedObject* object) {
  return std::find(list.begin(), list.end(), object) != list.end();
}

/// A call to a function that nothing defined when its library was loaded lazily.
struct LazyCall {
  LoadedObject& caller;
  std::size_t symbol;
  std::atomic<std::uintptr_t> target{0};
  std::optional<Thunk> thunk{};
};

/// One library as one namespace sees it: a private copy, or its view of a process-wide library.
/// The namespace's load lock guards whatever changes after the load.
class LoadedObject {
 public:
  LoadedObject(LinkMap& owner, std::string file, std::unique_ptr<MappedImage> privateCopy);
  LoadedObject(LinkMap& owner, const HostLibrary& library, std::string reason);

  const SymbolTable& symbols() const { return image.dynamic.symbols; }
  bool hasName(std::string_view name) const;

  /// What dlopen returns. As in glibc, it is the address of a link_map.
  void* handle() { return &publicEntry; }

  /// Itself and all that it needs, breadth first, with each filtee just before its filter. Its
  /// dependencies must have been found.
  const ObjectList& searchList();

  /// The search list, with each library after those that it needs as far as cycles allow.
  const ObjectList& dependenciesFirst();

  /// Takes those of the namespace's wrappers that are for this library.
  void findWrappers();
  /// The address that others get for one of a private library's symbols, which may be a wrapper's.
  std::uintptr_t addressOf(const Elf64_Sym& symbol);

  /// Keeps `other` loaded for as long as this is.
  void use(LoadedObject& other);

  LinkMap& links;
  const std::string path;
  /// Exactly one of these two is set.
  const std::unique_ptr<MappedImage> mapped;
  const HostLibrary* const host = nullptr;
  const Image& image;
  const std::string sharedBecause;

  std::vector<std::string> aliases;
  std::pair<dev_t, ino_t> fileIdentity{};
  std::string neededBy;
  SearchRules searchRules;
  /// What <link.h> shows of it to debuggers and to dlinfo.
  link_map publicEntry = {image.bias, const_cast<char*>(path.c_str()),
                          static_cast<Elf64_Dyn*>(image.segmentAddress(PT_DYNAMIC)), nullptr,
                          nullptr};

  /// In the order of its DT_NEEDED entries, followed by its filtees.
  ObjectList dependencies;
  /// If it is a filter, the libraries that really define its symbols.
  ObjectList filtees;
  /// The libraries that its references are bound to.
  ObjectList used;
  /// The library whose load brought it in. That one's search list is its local scope.
  LoadedObject* scopeRoot = this;
  /// The libraries that were opened later and need it too. Their search lists extend its scope.
  ObjectList laterRoots;
  bool deepBind = false;
  bool global = false;

  std::size_t openCount = 0;
  bool noDelete = host || image.dynamic.noDelete;
  /// How many thread_local destructors in it have yet to run.
  std::atomic<std::size_t> pendingDestructors{0};
  bool constructed = false;
  /// Its place in the order of construction, while its destructors are yet to run. Otherwise zero.
  std::size_t constructionRank = 0;
  /// See common_pages.h.
  std::shared_ptr<const base::FileDescriptor> commonPages;

  /// Whether it calls functions of glibc that free what it has allocated. Unset until that matters.
  std::optional<bool> givesBlocksToGlibc;
  /// The thunks that tell an override which library is calling, by override.
  std::map<const void*, Thunk> overrideThunks;
  std::vector<std::unique_ptr<LazyCall>> lazyCalls;

 private:
  struct Wrapping {
    const Wrapper& wrapper;
    Wrapped wrapped{};
    std::optional<Thunk> thunk{};
  };

  /// Each thunk is made on first use.
  std::vector<Wrapping> wrappings_;
  ObjectList searchList_;
  ObjectList dependenciesFirst_;
};

}  // namespace pyplex::loader::detail
