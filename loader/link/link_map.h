#pragma once

#include <unordered_map>

#include "loader/link/object_index.h"
#include "loader/support/errors.h"

namespace pyplex::loader::detail {

/// A symbol, with the library that defines it.
struct Definition {
  explicit operator bool() const { return symbol != nullptr; }
  unsigned type() const { return ELF64_ST_TYPE(symbol->st_info); }

  LoadedObject* object = nullptr;
  const Elf64_Sym* symbol = nullptr;
};

/// What linking needs from the layers above it. Each is called under the load lock.
struct LinkHooks {
  /// The address that a library gets for one of glibc's symbols, which may be an override's.
  std::function<std::uintptr_t(LoadedObject& user, const HostLibrary&, const Elf64_Sym&)> bindGlibc;
  /// The `environ` to pass to constructors.
  std::function<char**()> environment;
  /// Takes the place of a process-wide library's constructors, which glibc has run.
  std::function<void(LoadedObject&)> onSharedLibrary;
  /// A library is about to be unmapped, so nothing may go on pointing into this range.
  std::function<void(AddressRange)> onUnload;
};

/// A namespace's libraries and its scopes. linker.h has the functions that load and unload.
class LinkMap {
 public:
  enum class State {
    Open,
    Unloading,  // dlclose is running a destructor, so a dlclose inside that only counts
    Finalized,  // its destructors are due or done, and dlclose unloads nothing any more
    Released,   // its libraries are unmapped, and it loads no others
  };

  /// Throws LoadError or FileError.
  LinkMap(const NamespaceOptions& options, std::mutex& tableMutex, LinkHooks linkHooks);

  /// Stands in for the main program: it has search paths, and no symbols.
  LoadedObject& program() const { return *program_; }

  // These three need the load lock.
  /// Throws LoadError if the handle is not from this namespace's dlopen.
  LoadedObject& objectFor(void* handle) const;
  /// Brings the index up to date with `objects`, less those that are `leaving`.
  void publish(const ObjectList& leaving = {});
  /// Unmaps every library, and runs none of their code. The index must no longer list them.
  void clear() noexcept;

  /// Names the namespace in traces.
  const int id;
  const LinkHooks hooks;
  const std::vector<std::string> sharedLibraryPatterns;
  /// LD_LIBRARY_PATH, which is set once, before the first load.
  Folders libraryPath;
  /// See wrapFunctions. It is set once too.
  std::span<const Wrapper> wrappers;
  ObjectIndex index;
  /// Its libgcc once it has one, which then stays. Reading it needs no lock.
  std::atomic<const LoadedObject*> unwinder{nullptr};
  /// How many threads its code has started so far.
  std::atomic<std::size_t> threadsStarted{0};

  /// Held for a whole load, constructors included. Guards the members below, and the objects.
  RecursiveLock loadLock;
  State state = State::Open;
  std::vector<std::unique_ptr<LoadedObject>> objects;
  ObjectList globalScope;
  /// The first definition of each STB_GNU_UNIQUE symbol. The names point into the libraries.
  std::unordered_map<std::string_view, Definition> uniqueSymbols;
  std::size_t constructedCount = 0;

 private:
  LoadedObject* program_;
};

}  // namespace pyplex::loader::detail
