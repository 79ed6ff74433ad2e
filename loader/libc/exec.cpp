// Starting programs with the namespace's environment and PATH, where glibc would use the host's.
// The exec functions may run after vfork, as they do in CPython, so they neither allocate nor lock.
#include "loader/libc/process.h"

#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <paths.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "loader/libc/overrides.h"
#include "loader/libc/signal_masks.h"
#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

using Strings = char* const*;

// Gives `attempt` each path that `file` may mean, until one does not fail as a missing file does.
// Both return an errno value.
template <typename Attempt>
int searchPath(const NamespaceState& space, const char* file, Attempt attempt) {
  if (!*file) return ENOENT;
  if (std::strchr(file, '/')) return attempt(file);
  const char* folder = space.environment.get("PATH");
  if (!folder) folder = "/bin:/usr/bin";
  const std::size_t fileLength = std::strlen(file);
  if (fileLength > NAME_MAX) return ENAMETOOLONG;
  int result = ENOENT;
  for (const char* end = nullptr; !end || *end; folder = end + 1) {
    end = strchrnul(folder, ':');
    char path[PATH_MAX];
    if (end - folder + fileLength + 2 > sizeof path) continue;
    char* tail = std::copy(folder, end, path);
    if (tail != path) *tail++ = '/';
    std::strcpy(tail, file);
    const int error = attempt(path);
    if (error == EACCES) {
      result = error;
    } else if (error != ENOENT && error != ENOTDIR && error != ESTALE) {
      return error;
    }
  }
  return result;
}

// Outside a child process, an exec would replace the host.
bool refusesExec(const NamespaceState& space) {
  const bool refuses = space.signals.signalsAreVirtual();
  if (refuses) errno = EPERM;
  return refuses;
}

int executeWith(NamespaceState& space, const char* path, Strings arguments, Strings environment) {
  return refusesExec(space) ? -1 : execve(path, arguments, environment);
}

int executeFile(NamespaceState& space, int file, Strings arguments, Strings environment) {
  return refusesExec(space) ? -1 : fexecve(file, arguments, environment);
}

int execute(NamespaceState& space, const char* path, Strings arguments) {
  return executeWith(space, path, arguments, space.environment.entries);
}

int searchAndExecuteWith(NamespaceState& space, const char* file, Strings arguments,
                         Strings environment) {
  if (refusesExec(space)) return -1;
  // Given a path, execvpe does no search, but still hands a script without "#!" to the shell.
  errno = searchPath(space, file, [&](const char* path) {
    char local[NAME_MAX + 3] = "./";
    execvpe(std::strchr(path, '/') ? path : std::strcat(local, path), arguments, environment);
    return errno;
  });
  return -1;
}

int searchAndExecute(NamespaceState& space, const char* file, Strings arguments) {
  return searchAndExecuteWith(space, file, arguments, space.environment.entries);
}

// execl, execlp and execle, whose arguments are a list that ends with null.
template <auto kExecute>
std::uintptr_t executeList(void* space, CallArguments call) {
  std::size_t count = 1;
  while (call.get<char*>(count)) ++count;
  auto* arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  for (std::size_t i = 0; i < count; ++i) arguments[i] = call.get<char*>(i + 1);
  NamespaceState& caller = *static_cast<NamespaceState*>(space);
  if constexpr (std::is_invocable_v<decltype(kExecute), NamespaceState&, const char*, Strings>) {
    return kExecute(caller, call.get<const char*>(0), arguments);
  } else {
    return kExecute(caller, call.get<const char*>(0), arguments, call.get<Strings>(count + 1));
  }
}

int searchAndSpawn(NamespaceState& space, pid_t* child, const char* file,
                   const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
                   Strings arguments, Strings environment) {
  return searchPath(space, file, [&](const char* path) {
    // File actions have effects, so no child is started for a file that is plainly absent.
    if (path != file && access(path, X_OK) != 0) return errno;
    return posix_spawn(child, path, actions, attributes, arguments, environment);
  });
}

int spawnShell(NamespaceState& space, pid_t& child, const char* command,
               const posix_spawn_file_actions_t* actions) {
  const char* arguments[] = {"sh", "-c", command, nullptr};
  return posix_spawn(&child, _PATH_BSHELL, actions, nullptr, const_cast<char**>(arguments),
                     space.environment.entries);
}

int waitFor(pid_t child) {
  int status = 0;
  return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child ? status : -1;
}

// Unlike glibc's system, it does not ignore SIGINT and SIGQUIT meanwhile: those are the host's.
int runCommand(NamespaceState& space, const char* command) {
  if (!command) return access(_PATH_BSHELL, X_OK) == 0;
  pid_t child = 0;
  const int error = spawnShell(space, child, command, nullptr);
  if (error == 0) return waitFor(child);
  errno = error;
  return W_EXITCODE(127, 0);
}

int spawnWithPipe(NamespaceState& space, pid_t& child, const char* command, int pipe, int target) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error != 0) return error;
  // The pipe has that number already if the host has closed the standard stream.
  error = pipe == target ? (fcntl(pipe, F_SETFD, 0) == 0 ? 0 : errno)
                         : posix_spawn_file_actions_adddup2(&actions, pipe, target);
  if (error == 0) error = spawnShell(space, child, command, &actions);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Our end is always closed on exec, so that no other child of the process can hold it open.
FILE* openPipe(NamespaceState& space, const char* command, const char* mode) try {
  const bool reading = std::strchr(mode, 'r');
  if (reading == (std::strchr(mode, 'w') != nullptr) || mode[std::strspn(mode, "rwe")]) {
    errno = EINVAL;
    return nullptr;
  }
  decltype(space.process.pipes) entry(1);
  auto& [stream, child] = entry.front();
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return nullptr;
  base::FileDescriptor ours(ends[reading ? 0 : 1]);
  const base::FileDescriptor theirs(ends[reading ? 1 : 0]);
  FILE* const result = stream = fdopen(ours.get(), reading ? "r" : "w");
  if (!result) return nullptr;
  ours.release();
  const int target = reading ? STDOUT_FILENO : STDIN_FILENO;
  if (const int error = spawnWithPipe(space, child, command, theirs.get(), target)) {
    std::fclose(result);
    errno = error;
    return nullptr;
  }
  const std::lock_guard lock(space.tableMutex);
  space.process.pipes.splice(space.process.pipes.end(), entry);
  return result;
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return nullptr;
}

int closePipe(NamespaceState& space, FILE* stream) {
  pid_t child = 0;
  {
    const std::lock_guard lock(space.tableMutex);
    space.process.pipes.remove_if([&](const auto& entry) {
      if (entry.first == stream) child = entry.second;
      return entry.first == stream;
    });
  }
  if (child == 0) return pclose(stream);
  std::fclose(stream);
  return waitFor(child);
}

// Only the namespace that forks runs its fork handlers, since only it goes on in the child.
template <typename Fork>
pid_t forkWithHandlers(NamespaceState& space, Fork realFork) try {
  const std::vector<ExitHandlers::AtFork> handlers = space.exitHandlers.forkHandlers();
  for (auto each = handlers.rbegin(); each != handlers.rend(); ++each) {
    if (each->prepare) each->prepare();
  }
  const bool signalsAreVirtual = space.signals.signalsAreVirtual();
  // A signal that reaches the child at once must not find the host's handlers still there.
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  space.tableMutex.lock();
  const pid_t child = realFork();
  const int error = errno;
  space.tableMutex.unlock();
  if (child == 0) {
    space.loadLock.repairAfterFork();
    space.index.repairAfterFork();
    space.exitGate.repairAfterFork();
    space.visitorGate.repairAfterFork();
    space.signals.takeOverProcess();
    if (signalsAreVirtual) mask = signalsBlockedByNamespaces();
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  for (const ExitHandlers::AtFork& each : handlers) {
    if (const auto handler = child == 0 ? each.child : each.parent) handler();
  }
  errno = error;
  return child;
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return -1;
}

pid_t forkProcess(NamespaceState& space) { return forkWithHandlers(space, fork); }

pid_t forkTerminal(NamespaceState& space, int* master, char* name, void* settings, void* size) {
  // Before glibc 2.34 it is in libutil, which the loader does not link.
  using ForkPty = pid_t (*)(int*, char*, void*, void*);
  const auto real = reinterpret_cast<ForkPty>(dlsym(dlopen("libutil.so.1", RTLD_LAZY), "forkpty"));
  if (real) return forkWithHandlers(space, [&] { return real(master, name, settings, size); });
  errno = ENOSYS;
  return -1;
}

}  // namespace

OverrideTable processOverrides() {
  return {
      withCaller<execute>("execv"),
      withCaller<executeWith>("execve"),
      withCaller<executeFile>("fexecve"),
      withCaller<searchAndExecute>("execvp"),
      withCaller<searchAndExecuteWith>("execvpe"),
      {.name = "execl", .handler = executeList<execute>},
      {.name = "execle", .handler = executeList<executeWith>},
      {.name = "execlp", .handler = executeList<searchAndExecute>},
      withCaller<searchAndSpawn>("posix_spawnp"),
      withCaller<runCommand>("system"),
      withCaller<openPipe>("popen"),
      withCaller<closePipe>("pclose"),
      withCaller<forkProcess>("fork"),
      withCaller<forkProcess>("__fork"),
      withCaller<forkTerminal>("forkpty"),
  };
}

}  // namespace pyplex::loader::detail
