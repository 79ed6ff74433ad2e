// Starting programs with the namespace's environment and PATH, where glibc would use the host's.
// The exec functions may run after vfork, as they do in CPython, so they neither allocate nor lock.
#include <alloca.h>
#include <fcntl.h>
#include <paths.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "loader/libc/process_state.h"

namespace pyplex::loader::detail {
namespace {

using Strings = char* const*;

// Gives `attempt` each path that `file` may mean, until one does not fail as a missing file does.
// Both return an errno value.
template <typename Attempt>
int searchPath(const ProcessState& process, const char* file, Attempt attempt) {
  if (!*file) return ENOENT;
  if (std::strchr(file, '/')) return attempt(file);
  const char* folder = process.environment.get("PATH");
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

// While signals are virtual the process is the host, which an exec would replace.
int executeWith(ProcessState& process, const char* path, Strings arguments, Strings environment) {
  if (process.signals.signalsAreVirtual()) return resultOf(EPERM);
  return execve(path, arguments, environment);
}

int executeFile(ProcessState& process, int file, Strings arguments, Strings environment) {
  if (process.signals.signalsAreVirtual()) return resultOf(EPERM);
  return fexecve(file, arguments, environment);
}

int execute(ProcessState& process, const char* path, Strings arguments) {
  return executeWith(process, path, arguments, process.environment.entries);
}

int searchAndExecuteWith(ProcessState& process, const char* file, Strings arguments,
                         Strings environment) {
  if (process.signals.signalsAreVirtual()) return resultOf(EPERM);
  // Given a path, execvpe does no search, but still hands a script without "#!" to the shell.
  errno = searchPath(process, file, [&](const char* path) {
    char local[NAME_MAX + 3] = "./";
    execvpe(std::strchr(path, '/') ? path : std::strcat(local, path), arguments, environment);
    return errno;
  });
  return -1;
}

int searchAndExecute(ProcessState& process, const char* file, Strings arguments) {
  return searchAndExecuteWith(process, file, arguments, process.environment.entries);
}

// execl, execlp and execle, whose arguments are a list that ends with null.
template <auto kExecute>
std::uintptr_t executeList(void* process, CallArguments call) {
  std::size_t count = 1;
  while (call.get<char*>(count)) ++count;
  auto* arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  for (std::size_t i = 0; i < count; ++i) arguments[i] = call.get<char*>(i + 1);
  ProcessState& caller = *static_cast<ProcessState*>(process);
  if constexpr (std::is_invocable_v<decltype(kExecute), ProcessState&, const char*, Strings>) {
    return kExecute(caller, call.get<const char*>(0), arguments);
  } else {
    return kExecute(caller, call.get<const char*>(0), arguments, call.get<Strings>(count + 1));
  }
}

int searchAndSpawn(ProcessState& process, pid_t* child, const char* file,
                   const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
                   Strings arguments, Strings environment) {
  return searchPath(process, file, [&](const char* path) {
    // File actions have effects, so no child is started for a file that is plainly absent.
    if (path != file && access(path, X_OK) != 0) return errno;
    return posix_spawn(child, path, actions, attributes, arguments, environment);
  });
}

int spawnShell(ProcessState& process, pid_t& child, const char* command,
               const posix_spawn_file_actions_t* actions) {
  const char* arguments[] = {"sh", "-c", command, nullptr};
  return posix_spawn(&child, _PATH_BSHELL, actions, nullptr, const_cast<char**>(arguments),
                     process.environment.entries);
}

int waitFor(pid_t child) {
  int status = 0;
  return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child ? status : -1;
}

// Unlike glibc's system, it does not ignore SIGINT and SIGQUIT meanwhile: those are the host's.
int runCommand(ProcessState& process, const char* command) {
  if (!command) return access(_PATH_BSHELL, X_OK) == 0;
  pid_t child = 0;
  const int error = spawnShell(process, child, command, nullptr);
  if (error == 0) return waitFor(child);
  errno = error;
  return W_EXITCODE(127, 0);
}

int spawnWithPipe(ProcessState& process, pid_t& child, const char* command, int pipe, int target) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error != 0) return error;
  // The pipe has that number already if the host has closed the standard stream.
  error = pipe == target ? (fcntl(pipe, F_SETFD, 0) == 0 ? 0 : errno)
                         : posix_spawn_file_actions_adddup2(&actions, pipe, target);
  if (error == 0) error = spawnShell(process, child, command, &actions);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Our end is always closed on exec, so that no other child of the process can hold it open.
FILE* openPipe(ProcessState& process, const char* command, const char* mode) try {
  const bool reading = std::strchr(mode, 'r');
  if (reading == (std::strchr(mode, 'w') != nullptr) || mode[std::strspn(mode, "rwe")]) {
    errno = EINVAL;
    return nullptr;
  }
  decltype(process.pipes) entry(1);
  auto& [stream, child] = entry.front();
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return nullptr;
  base::FileDescriptor ours(ends[reading ? 0 : 1]);
  const base::FileDescriptor theirs(ends[reading ? 1 : 0]);
  FILE* const result = stream = fdopen(ours.get(), reading ? "r" : "w");
  if (!result) return nullptr;
  ours.release();
  const int target = reading ? STDOUT_FILENO : STDIN_FILENO;
  if (const int error = spawnWithPipe(process, child, command, theirs.get(), target)) {
    std::fclose(result);
    errno = error;
    return nullptr;
  }
  const std::lock_guard lock(process.tableMutex);
  process.pipes.splice(process.pipes.end(), entry);
  return result;
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return nullptr;
}

int closePipe(ProcessState& process, FILE* stream) {
  pid_t child = 0;
  {
    const std::lock_guard lock(process.tableMutex);
    process.pipes.remove_if([&](const auto& entry) {
      if (entry.first == stream) child = entry.second;
      return entry.first == stream;
    });
  }
  if (child == 0) return pclose(stream);
  std::fclose(stream);
  return waitFor(child);
}

}  // namespace

void addExecOverrides(OverrideTable& table, ProcessState& process) {
  table.add({"execv"}, withContext<execute>(process));
  table.add({"execve"}, withContext<executeWith>(process));
  table.add({"fexecve"}, withContext<executeFile>(process));
  table.add({"execvp"}, withContext<searchAndExecute>(process));
  table.add({"execvpe"}, withContext<searchAndExecuteWith>(process));
  table.add({"execl"}, {.handler = executeList<execute>, .context = &process});
  table.add({"execle"}, {.handler = executeList<executeWith>, .context = &process});
  table.add({"execlp"}, {.handler = executeList<searchAndExecute>, .context = &process});
  table.add({"posix_spawnp"}, withContext<searchAndSpawn>(process));
  table.add({"system"}, withContext<runCommand>(process));
  table.add({"popen"}, withContext<openPipe>(process));
  table.add({"pclose"}, withContext<closePipe>(process));
}

}  // namespace pyplex::loader::detail
