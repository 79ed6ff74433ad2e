#include "runtime/python/python_wrapper.h"

#include <fcntl.h>
#include <poll.h>
#include <pyplex/errors.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace pyplex::detail {
namespace {

constexpr int kTimeoutMilliseconds = 30000;
constexpr std::size_t kMaxAnswerBytes = 65536;

/// Returns 0, or the error's number.
int spawn(const std::string& wrapper, int output, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  std::array<const char*, 4> arguments{
      wrapper.c_str(), "-c", "import sys; sys.stdout.write('\\n' + sys.executable)", nullptr};
  const int error = posix_spawn(&child, wrapper.c_str(), &actions, nullptr,
                                const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Reads up to the end of the output. Returns false if the child must be stopped.
bool readAnswer(int input, std::string& answer) {
  std::array<char, 4096> buffer{};
  while (answer.size() < kMaxAnswerBytes) {
    pollfd ready{input, POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(&ready, 1, kTimeoutMilliseconds)) <= 0) return false;
    const ssize_t size = TEMP_FAILURE_RETRY(read(input, buffer.data(), buffer.size()));
    if (size <= 0) return size == 0;
    answer.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return false;
}

}  // namespace

std::string askWrapperForPython(const std::string& wrapper) {
  std::array<int, 2> ends{-1, -1};
  pid_t child = 0;
  const int error = pipe2(ends.data(), O_CLOEXEC) != 0 ? errno : spawn(wrapper, ends[1], child);
  close(ends[1]);
  std::string answer;
  if (error == 0) {
    if (!readAnswer(ends[0], answer)) kill(child, SIGKILL);
    // The host may reap children itself, so the status tells us nothing reliable.
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  }
  close(ends[0]);
  if (error != 0) {
    throw StartError(wrapper + " is not a Python executable, and cannot be run as a wrapper of " +
                     "one: " + std::generic_category().message(error));
  }
  answer.erase(0, answer.rfind('\n') + 1);
  if (!answer.starts_with('/')) throw StartError(wrapper + " did not start a Python");
  return answer;
}

}  // namespace pyplex::detail
