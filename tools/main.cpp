// The pyplex command.
#include <fcntl.h>
#include <pyplex/diagnostics.h>
#include <unistd.h>

#include "tools/commands/commands.h"

namespace {

// gRPC's library opens a descriptor before main() begins. If a standard stream is closed, that
// would take its number. So those numbers are held from before any library starts until then.
bool isHeld[STDERR_FILENO + 1];

void holdClosedStreams(int, char**, char**) {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    isHeld[fd] = fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) == fd;
  }
}
[[gnu::used, gnu::section(".preinit_array")]] void (*holdFirst)(int, char**,
                                                                char**) = holdClosedStreams;

}  // namespace

int main(int argc, char** argv) {
  using namespace pyplex::tools;
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (isHeld[fd]) close(fd);
  }
  pyplex::installCrashReporter();
  Commands commands;
  for (const auto make : {makeRunCommand, makeBenchCommand, makeOptimizeCommand, makePythonCommand,
                          makeInspectCommand, makeDoctorCommand}) {
    commands.push_back(make());
  }
#ifdef PYPLEX_WITH_SERVER
  commands.push_back(makeServeCommand());
#endif
  return runSubcommand(commands, {argv + 1, argv + argc});
}
