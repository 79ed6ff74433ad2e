// Clean-up for an exception that passes from loaded code through the loader and back.
//
// A destructor or a catch block will not do. Their landing pads go on unwinding with the host's
// libgcc, which does not know the namespace's libraries, and ends the process. So the frames in
// between own nothing, and the clean-up runs inside a personality routine that needs no libgcc.
#pragma once

namespace pyplex::loader::detail {

struct UnwindGuard {
  void (*body)(const void*);
  const void* bodyData;
  void (*cleanup)(const void*);
  const void* cleanupData;
  UnwindGuard* outer;
};

void runGuarded(UnwindGuard& guard);

/// Calls `body`, and `cleanup` only if an exception leaves it.
template <typename Body, typename Cleanup>
void callWithCleanup(const Body& body, const Cleanup& cleanup) {
  UnwindGuard guard = {[](const void* data) { (*static_cast<const Body*>(data))(); }, &body,
                       [](const void* data) { (*static_cast<const Cleanup*>(data))(); }, &cleanup,
                       nullptr};
  runGuarded(guard);
}

}  // namespace pyplex::loader::detail
