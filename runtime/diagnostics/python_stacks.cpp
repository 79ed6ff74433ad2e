#include "runtime/diagnostics/python_stacks.h"

#include "runtime/diagnostics/report_line.h"
#include "runtime/engine/stack_source.h"

namespace pyplex::detail {
namespace {

constexpr int kMaxFrames = 100;

struct Walk {
  int fd;
  std::size_t interpreter = 0;
  int frames = 0;
  bool foundAny = false;
};

bool printFrame(void* context, const char* file, int line, const char* function) noexcept {
  Walk& walk = *static_cast<Walk*>(context);
  if (walk.frames == 0) {
    reportLine(walk.fd, "Python stack of interpreter ", walk.interpreter,
               ", most recent call first:");
  }
  if (++walk.frames > kMaxFrames) {
    reportLine(walk.fd, "  ...");
    return false;
  }
  reportLine(walk.fd, "  File \"", file, "\", line ", line, ", in ", function);
  return true;
}

void printStack(void* context, std::size_t interpreter, const PyplexBridge& bridge) noexcept {
  Walk& walk = *static_cast<Walk*>(context);
  walk.interpreter = interpreter;
  walk.frames = 0;
  bridge.walkStack(printFrame, &walk);
  walk.foundAny = walk.foundAny || walk.frames > 0;
}

}  // namespace

void printPythonStacks(int fd) noexcept {
  Walk walk{fd};
  StackSource::forEach(printStack, &walk);
  if (!walk.foundAny) reportLine(fd, "The thread is running no Python code.");
}

}  // namespace pyplex::detail
