// An ELF loader with namespaces: any number of private copies of unmodified shared libraries in
// one process. See docs/internals/loader.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace pyplex::loader {

namespace detail {
class LoadedObject;
class NamespaceState;
}  // namespace detail

/// A library or a symbol cannot be loaded. The message names the files involved and the cause.
class LoadError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Whether a library's symbols serve later loads in its namespace, as with RTLD_GLOBAL.
enum class Scope { Local, Global };

/// Whether a call to an undefined function fails the load, or ends the process if it is ever made,
/// as with RTLD_LAZY. Everything that is defined is bound during the load either way.
enum class Binding { Now, Lazy };

/// A library in a namespace. Any thread may use it. Dropping it does not unload the library.
class Library {
 public:
  /// Looks in the library and its dependencies, as dlsym does. Null if there is no such symbol.
  void* findSymbol(const std::string& name) const;

  /// Like findSymbol, for a function or variable of type T. Throws LoadError if it is missing.
  template <typename T>
  T* symbol(const std::string& name) const {
    return reinterpret_cast<T*>(requireSymbol(name));
  }

  const std::string& path() const;

 private:
  friend class detail::NamespaceState;
  explicit Library(detail::LoadedObject* object) : object_(object) {}
  void* requireSymbol(const std::string& name) const;

  detail::LoadedObject* object_;
};

struct NamespaceOptions {
  /// The program that the namespace stands in for. Its RPATH and RUNPATH take part in searches as
  /// a main program's do. It is read, never run. Empty for none.
  std::string executable;

  /// The namespace's own environment, as NAME=VALUE strings. Unset means a copy of the host's.
  /// Its LD_LIBRARY_PATH takes part in searches, and the namespace starts with its LD_PRELOAD.
  std::optional<std::vector<std::string>> environment;

  /// Further libraries to load once for the whole process, through glibc, as glob patterns over
  /// sonames. glibc itself, OpenMP runtimes and GPU drivers always are.
  std::vector<std::string> sharedLibraries;

  /// Called when the namespace first uses each process-wide library, on the thread that is
  /// loading, before the constructors of the libraries that need it. It must not throw.
  std::function<void(const Library&)> onSharedLibrary;

  /// Lets the signal handlers that loaded code sets replace the host's. A signal then reaches each
  /// namespace that handles it, on the thread that created the namespace. Otherwise the handlers
  /// are only recorded. Either way, a namespace's handlers get the faults of its own code.
  bool installSignalHandlers = false;

  /// Gives the namespace a malloc of its own, which is faster than glibc's and lets release() work.
  /// Only the namespace's code may then free what it has allocated: not the host, and not a library
  /// in sharedLibraries.
  bool privateHeap = false;
};

/// One line of a namespace's contents.
struct LibraryInfo {
  std::string path;
  /// Why the whole process shares this library. Empty for a private copy.
  std::string sharedBecause;
  std::uintptr_t base = 0;
};

/// A set of private copies of libraries, with its own symbols, TLS and environment.
/// Any thread may call it. Destroying it runs no destructor and unmaps nothing, because its
/// code may still be running: see finalize() and release().
class Namespace {
 public:
  explicit Namespace(NamespaceOptions options = {});
  Namespace(const Namespace&) = delete;
  Namespace& operator=(const Namespace&) = delete;
  ~Namespace();

  /// Loads a path or a soname with its dependencies, and runs their constructors.
  /// Throws LoadError, and then leaves the namespace as it was.
  Library load(const std::string& name, Scope scope = Scope::Local, Binding binding = Binding::Now);

  /// Everything that the namespace uses, in load order.
  std::vector<LibraryInfo> libraries() const;

  /// Calls the handler that the namespace's code has set for a signal, on this thread. Such
  /// handlers are only recorded, and never installed. False if it has neither set one nor ignores
  /// the signal. Not for use inside a signal handler.
  bool deliverSignal(int number);

  /// Runs the namespace's exit handlers and destructors, once. No thread may be running its code.
  void finalize();

  /// The size of the pages of its private heap that are in use, or 0 without one. It never waits.
  std::size_t heapBytes() const noexcept;
  /// Returns the free pages of its private heap to the system.
  void trim() noexcept;

  /// Unmaps its libraries, its heap and what its code has mapped, and then calls `afterwards`,
  /// which must not throw. The host must not be running its code, or use its code, memory or
  /// Library handles again. It runs no destructor.
  ///
  /// If threads that it has started are still running, the last of them does this as it ends. If
  /// something outside may still point into it, this never happens: see docs/internals/loader.md.
  void release(std::function<void()> afterwards = {}) noexcept;

 private:
  friend class detail::NamespaceState;
  detail::NamespaceState* state_;
};

}  // namespace pyplex::loader
#pragma GCC visibility pop
