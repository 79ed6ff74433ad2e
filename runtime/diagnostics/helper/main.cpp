// Prints the native stack of the process that started it. See helper_protocol.h.
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "runtime/diagnostics/helper/unwinder.h"
#include "runtime/diagnostics/helper_protocol.h"
#include "runtime/diagnostics/report_line.h"

namespace pyplex::crash {
namespace {

using detail::reportLine;

/// Only the two ends of a deep stack are printed: what went wrong, and how the thread got there.
constexpr std::size_t kInnermostLines = 100;
constexpr std::size_t kOutermostLines = 30;

/// Consecutive frames with the same address, as recursion leaves them.
struct Run {
  std::uint64_t address;
  std::size_t first;
  std::size_t count;
};

void printStack(int fd, Unwinder& unwinder) {
  std::vector<Run> runs;
  std::size_t number = 0;
  for (const std::uint64_t address : unwinder.unwind()) {
    if (runs.empty() || runs.back().address != address) runs.push_back({address, number, 0});
    ++runs.back().count;
    ++number;
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (i == kInnermostLines && runs.size() > kInnermostLines + kOutermostLines) {
      i = runs.size() - kOutermostLines;
      reportLine(fd, "  ...");
    }
    reportLine(fd, "  #", runs[i].first, " ", unwinder.describe(runs[i].address));
    if (runs[i].count > 1) reportLine(fd, "     (", runs[i].count, " times)");
  }
}

}  // namespace
}  // namespace pyplex::crash

int main(int argc, char** argv) {
  using namespace pyplex::crash;
  using namespace pyplex::detail;
  if (argc != kHelperArgumentCount) {
    reportLine(STDERR_FILENO, "pyplex runs this program after a crash. It has no other use.");
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto argument = [&](int index) { return std::strtoull(argv[index], nullptr, 0); };
  const int output = static_cast<int>(argument(kHelperOutput));
  try {
    CrashedProcess process(static_cast<int>(argument(kHelperSocket)),
                           static_cast<int>(argument(kHelperMaps)));
    mcontext_t context;
    const std::uint64_t address = argument(kHelperContext) + offsetof(ucontext_t, uc_mcontext);
    if (!process.read(address, &context, sizeof context)) {
      throw std::runtime_error("the registers cannot be read");
    }
    Unwinder unwinder(process, registersAt(context));
    printStack(output, unwinder);
    return 0;
  } catch (const std::exception& error) {
    reportLine(output, "  (", error.what(), ")");
    return 1;
  }
}
