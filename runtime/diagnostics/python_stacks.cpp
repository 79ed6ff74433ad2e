#include "runtime/diagnostics/python_stacks.h"

#include <atomic>
#include <thread>
#include <utility>

#include "runtime/diagnostics/report_line.h"

namespace pyplex::detail {

/// Never freed, since a signal handler may be reading it. One that is not taken is used again.
struct PythonStackSource::Entry {
  std::atomic<bool> taken{true};
  std::size_t interpreter = 0;
  std::atomic<const PyplexBridge*> bridge{nullptr};
  Entry* next = nullptr;
};

namespace {

constexpr int kMostFrames = 100;

std::atomic<PythonStackSource::Entry*> newest{nullptr};
std::atomic<int> reports{0};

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

void PythonStackSource::attach(std::size_t interpreter, const PyplexBridge& bridge) {
  entry_ = newest.load();
  while (entry_ != nullptr && entry_->taken.exchange(true)) entry_ = entry_->next;
  if (entry_ == nullptr) {
    entry_ = new Entry;
    while (!newest.compare_exchange_weak(entry_->next, entry_)) {
    }
  }
  entry_->interpreter = interpreter;
  entry_->bridge.store(&bridge);
}

void PythonStackSource::detach() noexcept {
  if (entry_ == nullptr) return;
  entry_->bridge.store(nullptr);
  while (reports.load() != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::exchange(entry_, nullptr)->taken.store(false);
}

void printPythonStacks(int fd) noexcept {
  bool any = false;
  reports.fetch_add(1);
  for (const auto* entry = newest.load(); entry != nullptr; entry = entry->next) {
    const PyplexBridge* bridge = entry->bridge.load();
    if (bridge == nullptr) continue;
    Walk walk{fd, entry->interpreter};
    bridge->walkStack(printFrame, &walk);
    any = any || walk.frames > 0;
  }
  reports.fetch_sub(1);
  if (!any) reportLine(fd, "The thread is running no Python code.");
}

}  // namespace pyplex::detail
