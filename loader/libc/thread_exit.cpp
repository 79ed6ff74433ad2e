// pthread_exit, which runs the destructors in each frame that it leaves.
//
// glibc unwinds with the host's libgcc, which finds no frame of a private library, and takes that
// for the end of the stack. So the namespace's libgcc goes first, and glibc's takes over from it.
//
// C's pthread_cleanup_push works without unwinding: it adds a jump buffer to a list that glibc
// keeps. glibc jumps to the innermost one, whose handler runs and then calls __pthread_unwind_next.
// So we hand over at the frame that holds that buffer, and take the work back in that call.
#include "loader/libc/process_state.h"
#include "loader/link/unwinder.h"

// <pthread.h> declares these only for C.
extern "C" {
[[gnu::visibility("default")]] void __pthread_register_cancel(__pthread_unwind_buf_t*);
[[gnu::visibility("default")]] void __pthread_unregister_cancel(__pthread_unwind_buf_t*);
[[gnu::visibility("default"), noreturn]] void __pthread_unwind_next(__pthread_unwind_buf_t*);
}

namespace pyplex::loader::detail {
namespace {

// It cannot live on the stack, which the destructors reuse.
struct ThreadExit {
  _Unwind_Exception exception;
  const ObjectIndex& index;
  Unwinder unwinder;
  /// Empty once glibc has been told.
  std::optional<void*> result;
  std::uintptr_t innermostBuffer;
};

// The first private word of a buffer is its link to the one before.
std::uintptr_t findInnermostBuffer() {
  __pthread_unwind_buf_t probe;
  __pthread_register_cancel(&probe);
  __pthread_unregister_cancel(&probe);
  return reinterpret_cast<std::uintptr_t>(probe.__pad[0]);
}

[[noreturn]] void leaveTheRestToGlibc(std::optional<void*> result) {
  if (result) pthread_exit(*result);
  __pthread_unwind_buf_t last;
  __pthread_register_cancel(&last);
  __pthread_unwind_next(&last);
}

_Unwind_Reason_Code beforeFrame(int /*version*/, _Unwind_Action actions, _Unwind_Exception_Class,
                                _Unwind_Exception*, _Unwind_Context* frame, void* data) {
  const auto* state = static_cast<ThreadExit*>(data);
  const Unwinder& unwinder = state->unwinder;
  if (!(actions & _UA_END_OF_STACK) && unwinder.stackPointer(frame) <= state->innermostBuffer) {
    const LoadedObject* owner =
        state->index.findByAddress(reinterpret_cast<void*>(unwinder.programCounter(frame) - 1));
    // The destructors in any other library would go on with the host's libgcc.
    if ((owner && owner->mapped) || !unwinder.cleanupTable(frame)) return _URC_NO_REASON;
  }
  const std::optional<void*> result = state->result;
  delete state;
  leaveTheRestToGlibc(result);
}

void onSwallowed(_Unwind_Reason_Code, _Unwind_Exception*) {
  dprintf(STDERR_FILENO, "pyplex: code has caught pthread_exit's exception, and not rethrown it\n");
  std::abort();
}

// Null if the thread must end without unwinding. Inlined, it would give its caller a table of
// clean-ups, at which the unwinding stops.
[[gnu::noinline]] ThreadExit* prepareExit(ProcessState& process,
                                          std::optional<void*> result) noexcept {
  const auto unwinder = process.isEnding ? std::nullopt : Unwinder::of(process.links);
  if (!unwinder) return nullptr;
  auto* state = new (std::nothrow)
      ThreadExit{{}, process.links.index, *unwinder, result, findInnermostBuffer()};
  if (state) state->exception.exception_cleanup = onSwallowed;
  return state;
}

// This frame and its callers in the loader must own nothing: see tls/unwind_guard.h. ASan does not
// see this unwinding, and would leave the frame's red zones on the stack.
[[noreturn, gnu::no_sanitize_address]] void unwindAndExit(ProcessState& process,
                                                          std::optional<void*> result) {
  if (ThreadExit* state = prepareExit(process, result)) {
    state->unwinder.unwind(&state->exception, beforeFrame, state);
    delete state;
  }
  leaveTheRestToGlibc(result);
}

void exitThread(ProcessState& process, void* result) { unwindAndExit(process, result); }

void exitC11Thread(ProcessState& process, int result) {
  unwindAndExit(process, reinterpret_cast<void*>(static_cast<std::intptr_t>(result)));
}

void continueAfterHandler(ProcessState& process, __pthread_unwind_buf_t* buffer) {
  __pthread_unregister_cancel(buffer);
  unwindAndExit(process, std::nullopt);
}

}  // namespace

void addThreadExitOverrides(OverrideTable& table, ProcessState& process) {
  table.add({"pthread_exit"}, withContext<exitThread>(process));
  table.add({"thrd_exit"}, withContext<exitC11Thread>(process));
  table.add({"__pthread_unwind_next"}, withContext<continueAfterHandler>(process));
}

}  // namespace pyplex::loader::detail
