// Forking from inside a namespace. The child is that namespace's process.
#include <dlfcn.h>
#include <unistd.h>

#include "loader/libc/process_state.h"

namespace pyplex::loader::detail {
namespace {

// Only the namespace that forks runs its fork handlers, since only it goes on in the child.
template <typename Fork>
pid_t forkWithHandlers(ProcessState& process, Fork realFork) try {
  const std::vector<ExitHandlers::AtFork> handlers = process.exitHandlers.forkHandlers();
  for (auto each = handlers.rbegin(); each != handlers.rend(); ++each) {
    if (each->prepare) each->prepare();
  }
  const bool wereVirtual = process.signals.signalsAreVirtual();
  // A signal that reaches the child at once must not find the host's handlers still there.
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  process.tableMutex.lock();
  const pid_t child = realFork();
  const int error = errno;
  process.tableMutex.unlock();
  if (child == 0) {
    process.links.loadLock.repairAfterFork();
    process.links.index.repairAfterFork();
    process.gate.repairAfterFork();
    process.signals.takeOverProcess();
    if (wereVirtual) mask = signalsBlockedByNamespaces();
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  for (const ExitHandlers::AtFork& each : handlers) {
    if (const auto handler = child == 0 ? each.child : each.parent) handler();
  }
  errno = error;
  return child;
} catch (const std::bad_alloc&) {
  return resultOf(ENOMEM);
}

pid_t forkProcess(ProcessState& process) { return forkWithHandlers(process, fork); }

pid_t forkTerminal(ProcessState& process, int* master, char* name, void* settings, void* size) {
  // Before glibc 2.34 it is in libutil, which the loader does not link.
  using ForkPty = pid_t (*)(int*, char*, void*, void*);
  const auto real = reinterpret_cast<ForkPty>(dlsym(dlopen("libutil.so.1", RTLD_LAZY), "forkpty"));
  if (real) return forkWithHandlers(process, [&] { return real(master, name, settings, size); });
  return resultOf(ENOSYS);
}

}  // namespace

void addForkOverrides(OverrideTable& table, ProcessState& process) {
  table.add({"fork", "__fork"}, withContext<forkProcess>(process));
  table.add({"forkpty"}, withContext<forkTerminal>(process));
}

}  // namespace pyplex::loader::detail
