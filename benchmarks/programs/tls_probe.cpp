// Usage: probe LIBRARY...
//
// Loads each copy of tls_library.cpp with glibc, and then each with pyplex's loader. It calls
// skip() and then reach() in each, between marks, for benchmarks/tls.py to count their
// instructions.
#include <dlfcn.h>
#include <pyplex/loader.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace {

using Function = char*();

/// A signal that is ignored by default, which both ptrace and qemu's log show.
[[gnu::noinline]] void mark(pid_t self) { syscall(SYS_kill, self, SIGURG); }

[[gnu::noipa]] char* callBetweenMarks(Function* function) {
  const pid_t self = getpid();
  mark(self);
  char* const result = function();
  mark(self);
  return result;
}

void probe(void* skip, void* reach) {
  if (skip == nullptr || reach == nullptr) throw std::runtime_error("a function is missing");
  // The first access allocates the block.
  char* const block = reinterpret_cast<Function*>(reach)();
  if ((*block)++ != 0) throw std::runtime_error("the block is not fresh");
  callBetweenMarks(reinterpret_cast<Function*>(skip));
  if (callBetweenMarks(reinterpret_cast<Function*>(reach)) != block) {
    throw std::runtime_error("the block has moved");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    void* const library = dlopen(argv[i], RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    probe(dlsym(library, "skip"), dlsym(library, "reach"));
  }
  for (int i = 1; i < argc; ++i) {
    pyplex::loader::Namespace space;
    const pyplex::loader::Library library = space.load(argv[i]);
    probe(library.findSymbol("skip"), library.findSymbol("reach"));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
