#include "runtime/manager/settings.h"

#include <pyplex/errors.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/clock.h"
#include "base/cpus.h"

// Null unless a sanitizer supplies malloc.
extern "C" [[gnu::weak, gnu::visibility("default")]] std::size_t __sanitizer_get_allocated_size(
    const volatile void*);

namespace pyplex::detail {
namespace {

/// Far above any real use. It catches a negative number that became a size_t.
constexpr std::size_t kMaxCount = 4096;

void checkCount(const char* name, std::size_t count, std::size_t min) {
  if (count >= min && count <= kMaxCount) return;
  throw InvalidArgument(std::string(name) + " must be from " + std::to_string(min) + " to " +
                        std::to_string(kMaxCount) + ", and is " + std::to_string(count));
}

std::size_t defaultComputeThreads(const InterpreterOptions& options) {
  std::size_t cores = usableCores();
  std::size_t smallestSet = cores;
  if (!options.cpuSets.empty()) {
    std::set<int> all;
    for (const std::vector<int>& cpus : options.cpuSets) {
      all.insert(cpus.begin(), cpus.end());
      smallestSet = std::min(smallestSet, cpus.size());
    }
    cores = std::min(cores, all.size());
  }
  const std::size_t share = cores / (options.interpreters * options.sessionsPerInterpreter);
  return std::max<std::size_t>(1, std::min(share, smallestSet));
}

bool canUsePrivateHeap(const InterpreterOptions& options) {
  const char* choice = std::getenv("PYPLEX_PRIVATE_HEAP");
  // A shared library may free what an interpreter has allocated. A sanitizer must see every block.
  return (choice == nullptr || std::string_view(choice) != "0") &&
         options.sharedLibraries.empty() && __sanitizer_get_allocated_size == nullptr;
}

void overlay(EnvironmentVariables& variables, const EnvironmentVariables& changes) {
  for (const auto& [name, value] : changes) {
    if (name.empty() || name.find('=') != std::string::npos ||
        (name + value).find('\0') != std::string::npos) {
      throw InvalidArgument("'" + name + "' cannot be set: an environment variable needs a name " +
                            "without '=', and no null character");
    }
    variables[name] = value;
  }
}

}  // namespace

void checkInterpreterCount(std::size_t count) {
  checkCount("the number of interpreters", count, 1);
}

InterpreterOptions completeOptions(InterpreterOptions options) {
  checkInterpreterCount(options.interpreters);
  checkCount("sessionsPerInterpreter", options.sessionsPerInterpreter, 1);
  checkCount("computeThreads", options.computeThreads, 0);
  for (const std::vector<int>& cpus : options.cpuSets) {
    if (cpus.empty() || *std::min_element(cpus.begin(), cpus.end()) < 0) {
      throw InvalidArgument("each of cpuSets must name at least one CPU, and no negative one");
    }
  }
  if (options.computeThreads == 0) options.computeThreads = defaultComputeThreads(options);
  options.privateHeap = options.privateHeap && canUsePrivateHeap(options);
  options.runOnMainThread =
      options.runOnMainThread || !options.cpuSets.empty() || options.crashes.contain;
  return options;
}

PythonInstall choosePython(const std::string& name) {
  if (!name.empty()) return findPython(name);
  const char* chosen = std::getenv("PYPLEX_PYTHON");
  return findPython(chosen != nullptr && *chosen != '\0' ? chosen : PYPLEX_DEFAULT_PYTHON);
}

EnvironmentVariables copyHostEnvironment() {
  EnvironmentVariables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::vector<std::string> environmentOf(std::size_t index, const InterpreterOptions& options,
                                       EnvironmentVariables host) {
  // torch and each private copy of a threading library size their pools from these, and would
  // otherwise take a thread for each core. Without MKL_DYNAMIC, MKL lowers the count to the
  // physical cores, and torch follows it.
  const std::string threads = std::to_string(options.computeThreads);
  overlay(host, {{"OMP_NUM_THREADS", threads},
                 {"OPENBLAS_NUM_THREADS", threads},
                 {"MKL_NUM_THREADS", threads},
                 {"BLIS_NUM_THREADS", threads},
                 {"RAYON_NUM_THREADS", threads},
                 {"OPENCV_FOR_THREADS_NUM", threads},
                 {"MKL_DYNAMIC", "FALSE"},
                 {"PYPLEX_INTERPRETER", std::to_string(index)}});
  // Debian's torch links UCX, which otherwise rewrites the code of glibc's mmap as it loads. The
  // host's calls would then go into one interpreter's copy, and two copies at once crash.
  host.insert_or_assign("UCX_MEM_EVENTS", "no");
  overlay(host, options.environment);
  if (options.environmentFor) overlay(host, options.environmentFor(index));

  std::vector<std::string> entries;
  entries.reserve(host.size());
  for (const auto& [name, value] : host) entries.emplace_back(name).append("=").append(value);
  return entries;
}

}  // namespace pyplex::detail

std::string pyplex::resolvePython(const std::string& python) {
  return detail::choosePython(python).executable;
}

std::size_t pyplex::usableCores() { return base::usableCores(); }

pyplex::CallOptions pyplex::CallOptions::withTimeout(Clock::duration timeout) {
  return {.deadline = base::fromNow(timeout)};
}
