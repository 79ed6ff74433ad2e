#pragma once

#include "loader/heap/heap.h"
#include "loader/libc/environment.h"
#include "loader/libc/exit_handlers.h"
#include "loader/libc/process.h"
#include "loader/libc/signals.h"
#include "loader/link/object_index.h"
#include "loader/link/symbol_lookup.h"
#include "loader/support/errors.h"
#include "loader/teardown/teardown.h"
#include "loader/tls/exit_gate.h"

namespace pyplex::loader::detail {

/// All that a namespace owns. release() empties it, but it is never destroyed: threads that have
/// used it may point to it until they end.
/// Namespaces share no lock that is held for long, so they load in parallel.
class NamespaceState {
 public:
  /// Throws LoadError.
  static NamespaceState& create(NamespaceOptions options);

  /// dlopen on behalf of `caller`. Null only for RTLD_NOLOAD. Throws LoadError.
  LoadedObject* open(const std::string& name, int mode, const LoadedObject& caller);
  /// dlclose. Throws LoadError if the library is not open.
  void close(LoadedObject& object);
  /// Throws LoadError if the handle is not from this namespace's dlopen. Needs the load lock.
  LoadedObject& objectFor(void* handle) const;
  void finalize();
  /// See Namespace::release.
  void release(std::function<void()> afterwards) noexcept;
  bool isReleasing() const noexcept { return releasing_.load(); }
  /// For a thread that it has started, once that has run its destructors, and as it ends.
  void prepareThreadEnd(StartedThread& thread) noexcept;
  void endThread(const StartedThread& thread) noexcept;

  /// Stands in for the main program: it has search paths, and no symbols.
  LoadedObject& program() const { return *program_; }

  /// Brings the index up to date with `objects`.
  void publish();
  void announceSharedLibrary(LoadedObject& object) const noexcept;
  static Library libraryFor(LoadedObject& object) { return Library(&object); }
  static NamespaceState& of(Namespace& space) { return *space.state_; }

  const int id;
  const NamespaceOptions options;
  /// Null without NamespaceOptions::privateHeap.
  const std::unique_ptr<Heap> heap;
  Folders libraryPath;

  /// Held for a whole load, constructors included, and guards the members up to the next comment.
  RecursiveLock loadLock;
  std::vector<std::unique_ptr<LoadedObject>> objects;
  ObjectList globalScope;
  UniqueSymbols uniqueSymbols;
  OverrideThunks overrideThunks;
  /// By the address of glibc's function.
  std::map<std::uintptr_t, RetainingCall> retainingCalls;
  std::size_t constructedCount = 0;

  /// Guards the tables below. Hold it briefly, and call no loaded code and take no lock meanwhile.
  std::mutex tableMutex;
  ObjectIndex index{tableMutex};
  Environment environment;
  ExitHandlers exitHandlers{tableMutex};
  SignalTable signals{tableMutex, options.installSignalHandlers};
  ProcessState process;
  Teardown teardown{tableMutex};

  ExitGate exitGate;
  /// A second one, for threads that it has not started.
  ExitGate visitorGate;

 private:
  explicit NamespaceState(NamespaceOptions namespaceOptions);
  LoadedObject* link(const std::string& name, int mode, const LoadedObject& caller);
  ObjectList findUnused() const;
  void unload(const ObjectList& unused);

  // release.cpp
  bool tryToStopThreadPools(const void* ownRoutine) noexcept;
  const char* findReasonToStay() noexcept;
  void unmapEverything() noexcept;
  void traceRelease(const char* what, const char* detail = "") const noexcept;

  LoadedObject* program_ = nullptr;
  bool unloading_ = false;
  bool finalized_ = false;
  bool unmapped_ = false;
  std::atomic<bool> releasing_{false};
  std::atomic<bool> poolsStopped_{false};
  std::function<void()> afterRelease_;
};

}  // namespace pyplex::loader::detail
