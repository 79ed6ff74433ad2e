// What unwinders, dladdr and debuggers see of a namespace. They never wait for a load in progress.
#pragma once

#include <dlfcn.h>

#include <functional>

#include "loader/link/debugger.h"
#include "loader/link/loaded_object.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {

/// Any thread may read it. The holder of the namespace's load lock changes it.
class ObjectIndex {
 public:
  explicit ObjectIndex(std::mutex& tableMutex) : tableMutex_(tableMutex) {}

  /// Replaces the contents, all or nothing. Objects that have left may be freed afterwards.
  void publish(ObjectList objects);

  /// It takes no lock, so a signal handler may call it.
  LoadedObject* findByAddress(const void* address) const noexcept;

  /// It takes no lock either, and keeps the objects from being freed meanwhile.
  void forEach(const std::function<void(const LoadedObject&)>& visit) const noexcept;

  /// Makes `describe` answer for an override as for the symbol of glibc's that it replaces.
  void addStandIn(std::uintptr_t address, std::uintptr_t original);
  void forgetStandIns() noexcept;

  /// dladdr1, for the namespace's libraries and the host's.
  int describe(const void* address, Dl_info* info, void** extra, int request) const noexcept;

  /// dl_iterate_phdr. The callback may throw.
  int iterate(int (*callback)(dl_phdr_info*, std::size_t, void*), void* data);

  void repairAfterFork() {
    iterationLock_.repairAfterFork();
    lookups_ = 0;
  }

 private:
  const void* originalOf(const void* address) const noexcept;

  /// Guards the next five. Callbacks run under it, as under glibc's: libgcc's cache needs that.
  RecursiveLock iterationLock_;
  ObjectList inLoadOrder_;
  unsigned long long added_ = 0;
  unsigned long long removed_ = 0;
  DebugRecord debugRecord_{};
  std::unique_ptr<const ObjectList> byAddress_;

  /// What findByAddress reads, and how many threads are in it. A list is freed once none is.
  std::atomic<const ObjectList*> published_{nullptr};
  mutable std::atomic<std::size_t> lookups_{0};

  std::mutex& tableMutex_;  // guards `standIns_`
  std::map<std::uintptr_t, std::uintptr_t> standIns_;
};

}  // namespace pyplex::loader::detail
