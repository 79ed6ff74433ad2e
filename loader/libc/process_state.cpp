#include "loader/libc/process_state.h"

#include "loader/tls/keys.h"

namespace pyplex::loader::detail {

ProcessState::ProcessState(const NamespaceOptions& options, LinkMap& linkMap, std::mutex& mutex)
    : links(linkMap),
      tableMutex(mutex),
      heap(options.privateHeap ? std::make_unique<Heap>() : nullptr),
      environment(mutex, options.environment),
      signals(options.installSignalHandlers) {
  if (heap) addAllocationOverrides(overrides, *heap);
  addBrokenPipeOverrides(overrides, signals);
  addDlOverrides(overrides, links);
  addEnvironmentOverrides(overrides, environment);
  addExecOverrides(overrides, *this);
  addExitOverrides(overrides, exitHandlers);
  addForkOverrides(overrides, *this);
  addSignalMaskOverrides(overrides, signals);
  addSignalOverrides(overrides, signals);
  addThreadOverrides(overrides, *this);
  addThreadExitOverrides(overrides, *this);
  addTimerOverrides(overrides, *this);
  addUnwindingOverrides(overrides, links);
}

void ProcessState::forget(AddressRange code) noexcept {
  forgetKeyDestructors(code);
  exitHandlers.forget(code);
  signals.forget(code);
}

void ProcessState::clear() noexcept {
  deleteKeysOf(gate);
  exitHandlers.clear();
  signals.forget({1, UINTPTR_MAX});  // every address but SIG_DFL
  overrides = OverrideTable();
}

}  // namespace pyplex::loader::detail
