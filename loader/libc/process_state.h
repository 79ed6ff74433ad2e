#pragma once

#include <cstdio>

#include "loader/heap/heap.h"
#include "loader/libc/environment.h"
#include "loader/libc/exit_handlers.h"
#include "loader/libc/overrides.h"
#include "loader/libc/signals.h"
#include "loader/libc/timers.h"
#include "loader/link/link_map.h"
#include "loader/tls/destructor_gate.h"

namespace pyplex::loader::detail {

/// What glibc and the kernel keep once for a process, and each namespace has a copy of.
struct ProcessState {
  ProcessState(const NamespaceOptions& options, LinkMap& linkMap, std::mutex& mutex);

  /// Drops the handlers and destructors that lie in code which is about to be unmapped.
  void forget(AddressRange code) noexcept;
  /// Drops all of them, with the keys and the overrides. Needs the load lock.
  void clear() noexcept;

  LinkMap& links;
  std::mutex& tableMutex;
  /// Null without NamespaceOptions::privateHeap.
  const std::unique_ptr<Heap> heap;
  DestructorGate gate;
  Environment environment;
  ExitHandlers exitHandlers{tableMutex};
  SignalTable signals;
  IntervalTimers timers{signals, gate};
  /// The streams from popen, with their children. The table mutex guards it.
  std::list<std::pair<FILE*, pid_t>> pipes;
  OverrideTable overrides;
  /// Its program has begun to end, so pthread_exit runs no more destructors. CPython then calls
  /// that in daemon threads, inside whatever C++ code they are in, where unwinding can abort the
  /// process.
  std::atomic<bool> isEnding{false};
  /// For the list in faults.cpp.
  ProcessState* older = nullptr;
};

}  // namespace pyplex::loader::detail
