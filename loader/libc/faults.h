// Faults that loaded code handles itself, as a JVM does with SIGSEGV.
//
// A fault cannot be recorded and delivered later, so while any namespace has a handler for one, the
// process's handler is ours. It gives a fault to the namespace whose library caused it, or else to
// the one that the thread is working for. The host's handler gets all the others, and each one that
// the namespace's handler raises again: on the same thread, with the context of the fault.
#pragma once

#include <ucontext.h>

#include <atomic>
#include <csignal>

namespace pyplex::loader::detail {

struct ProcessState;

bool isFault(int number) noexcept;

/// From now on, the namespace's handlers get its faults. It must never be destroyed.
void routeFaultsTo(ProcessState& process) noexcept;

/// If it is set, it gets each signal that is on its way to the host's handler, and need not return.
inline std::atomic<void (*)(const siginfo_t&, const ucontext_t&) noexcept> beforeHostsHandler{};

// These two need a SignalLock.
/// Namespaces have gained (1), lost (-1) or changed (0) a handler for this fault.
void countFaultHandlers(int number, int change) noexcept;
/// Reads a real disposition as sigaction does, but looks behind our handler for faults.
int readHostsAction(int number, struct sigaction& action) noexcept;

/// For `raise`. If this thread is in a namespace's handler for this fault, the host's handler gets
/// the fault next. That is at once, or when the signal is blocked, after this has returned true.
bool handBackFault(int number) noexcept;

}  // namespace pyplex::loader::detail
