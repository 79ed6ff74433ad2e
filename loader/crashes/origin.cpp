// This walks the stack with the host's unwinder, which knows glibc and the loader, and stops at the
// first frame of a namespace. That frame is all that we need.
#include "loader/crashes/origin.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "loader/arch/arch.h"
#include "loader/link/host_library.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

struct SharedCode {
  bool isGlibc(std::uintptr_t code) const noexcept {
    return std::any_of(glibc.begin(), glibc.end(),
                       [&](const AddressRange& range) { return range.contains(code); });
  }
  bool contains(std::uintptr_t code) const noexcept {
    return isGlibc(code) || loader.contains(code);
  }

  std::vector<AddressRange> glibc;
  AddressRange loader;
  /// glibc's functions whose purpose is to raise a fatal signal. They hold no lock as they do.
  std::vector<std::uintptr_t> raisers;
};

struct OriginSearch {
  const SharedCode& shared;
  /// Where the signal interrupted the thread. The frames before that one are the handler's.
  const std::uintptr_t start;
  bool hasStarted = false;
  int glibcFrames = 0;
  std::uintptr_t outermostInGlibc = 0;
  std::uintptr_t found = 0;
};

_Unwind_Reason_Code visitFrame(_Unwind_Context* frame, void* data) {
  OriginSearch& walk = *static_cast<OriginSearch*>(data);
  const std::uintptr_t code = _Unwind_GetIP(frame);
  walk.hasStarted = walk.hasStarted || code == walk.start;
  if (!walk.hasStarted || walk.shared.loader.contains(code)) return _URC_NO_REASON;
  if (!walk.shared.isGlibc(code)) {
    walk.found = code;
    return _URC_END_OF_STACK;
  }
  ++walk.glibcFrames;
  walk.outermostInGlibc = _Unwind_GetRegionStart(frame);
  return _URC_NO_REASON;
}

bool touchedEndOfStack(const siginfo_t& info, const ucontext_t& context) noexcept {
  constexpr std::uintptr_t kLargestFrame = 64 << 10;
  const std::uintptr_t stack = kArch.stackPointer(context);
  return info.si_signo == SIGSEGV && info.si_code > 0 &&
         AddressRange{stack - kLargestFrame, stack + kLargestFrame}.contains(info.si_addr);
}

}  // namespace

void prepareToFindOrigins() {
  static std::once_flag once;
  std::call_once(once, [] {
    SharedCode& shared = immortal<SharedCode>();
    shared.loader = HostLibrary::loader().extent;
    for (const char* name : {LIBC_SO, LIBM_SO, LIBPTHREAD_SO, LD_SO}) {
      const HostLibrary* library = HostLibrary::findLoaded(name);
      if (library) shared.glibc.push_back(library->extent);
    }
    void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    for (const char* name : {"abort", "raise", "__assert_fail", "__stack_chk_fail", "__chk_fail"}) {
      shared.raisers.push_back(reinterpret_cast<std::uintptr_t>(dlsym(libc, name)));
    }
    // The unwinder sets itself up, under a lock, on its first use.
    _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
  });
}

Origin findOrigin(const siginfo_t& info, const ucontext_t& context) noexcept {
  const SharedCode& shared = immortal<SharedCode>();
  const std::uintptr_t code = kArch.programCounter(context);
  const bool wasSent = info.si_code <= 0;
  const bool isOverflow = touchedEndOfStack(info, context);
  if (!wasSent && !shared.contains(code)) {
    const bool hasJumped =
        info.si_signo == SIGSEGV && reinterpret_cast<std::uintptr_t>(info.si_addr) == code;
    return {code, hasJumped ? kArch.returnAddress(context) : 0, false, isOverflow};
  }
  if (!shared.contains(code) || (wasSent && info.si_pid != getpid())) return {};

  OriginSearch walk{shared, code};
  _Unwind_Backtrace(visitFrame, &walk);
  if (!wasSent) return {walk.found, 0, walk.glibcFrames > 1 && !isOverflow, isOverflow};
  // Another thread has sent it, or else a check inside glibc has, such as one of malloc's.
  const bool wasAskedFor = std::ranges::count(shared.raisers, walk.outermostInGlibc) != 0;
  return {walk.found, 0, !wasAskedFor, false};
}

}  // namespace pyplex::loader::detail
