// Usage: crashing_host MODE CODE
//
// A host that runs CODE on its main thread, in the second of two interpreters. MODE is:
//   silent     no crash reporter
//   report     the crash reporter, installed twice
//   chain      the same, after a handler of its own that returns
//   recrash    the same, after a handler of its own that crashes
//   blocked    the reporter writes to a pipe that is full, and that nobody reads
//   misuse     prints the errors for options that cannot work
#include <fcntl.h>
#include <pyplex/pyplex.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace {

bool handlerCrashes = false;

void ownHandler(int, siginfo_t* info, void*) {
  dprintf(STDERR_FILENO, "the host's handler saw %p\n", info->si_addr);
  if (handlerCrashes) *static_cast<volatile int*>(info->si_addr) = 0;
}

int fullPipe() {
  int ends[2];
  if (pipe2(ends, O_NONBLOCK) != 0) return -1;
  const char block[4096] = {};
  while (write(ends[1], block, sizeof block) > 0) {
  }
  fcntl(ends[1], F_SETFL, 0);
  return ends[1];
}

void printError(const pyplex::CrashReporterOptions& options) {
  try {
    pyplex::installCrashReporter(options);
  } catch (const pyplex::InvalidArgument& error) {
    std::puts(error.what());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string mode = argv[1];
  if (mode == "chain" || mode == "recrash") {
    handlerCrashes = mode == "recrash";
    struct sigaction action {};
    action.sa_sigaction = ownHandler;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
  }
  if (mode == "misuse") {
    printError({.fd = 999});
    printError({.timeout = {}});
  } else if (mode == "blocked") {
    pyplex::installCrashReporter({fullPipe(), std::chrono::milliseconds(100)});
  } else if (mode != "silent") {
    pyplex::installCrashReporter();
    pyplex::installCrashReporter({.timeout = std::chrono::minutes(2)});
  }

  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.computeThreads = 1;
  const pyplex::InterpreterManager manager(options);
  manager.allInstances()[1].acquireSession().exec(argv[2]);
}
