#include "runtime/diagnostics/python_stacks.h"

#include <atomic>

#include "runtime/diagnostics/report_line.h"

namespace pyplex::detail {
namespace {

constexpr int kMostFrames = 100;

struct Python {
  std::size_t interpreter;
  const PyplexBridge* bridge;
  const Python* next;
};

std::atomic<const Python*> newest{nullptr};

struct Walk {
  int fd;
  std::size_t interpreter;
  int frames = 0;
};

bool printFrame(void* context, const char* file, int line, const char* function) noexcept {
  Walk& walk = *static_cast<Walk*>(context);
  if (walk.frames == 0) {
    reportLine(walk.fd, "Python stack of interpreter ", walk.interpreter,
               ", most recent call first:");
  }
  if (++walk.frames > kMostFrames) {
    reportLine(walk.fd, "  ...");
    return false;
  }
  reportLine(walk.fd, "  File \"", file, "\", line ", line, ", in ", function);
  return true;
}

}  // namespace

void registerPythonStacks(std::size_t interpreter, const PyplexBridge& bridge) {
  auto* python = new Python{interpreter, &bridge, newest.load()};
  while (!newest.compare_exchange_weak(python->next, python)) {
  }
}

void printPythonStacks(int fd) noexcept {
  bool any = false;
  for (const Python* python = newest.load(); python != nullptr; python = python->next) {
    Walk walk{fd, python->interpreter};
    python->bridge->walkStack(printFrame, &walk);
    any = any || walk.frames > 0;
  }
  if (!any) reportLine(fd, "The thread is running no Python code.");
}

}  // namespace pyplex::detail
