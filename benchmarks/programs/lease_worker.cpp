// A worker whose "call" takes a free interpreter and returns it: see benchmarks/workers.py.
// Its further command, "allocations", replies with the last run's allocations per call.
#include <pyplex/pyplex.h>

#include <cerrno>
#include <cstdint>

#include "benchmarks/programs/commands.h"

namespace {
thread_local std::uint64_t allocations = 0;
}

// These replace glibc's entry points in the whole process, and so see operator new too.
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* old, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* block);

void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
void* calloc(std::size_t count, std::size_t size) noexcept {
  ++allocations;
  return __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) noexcept {
  ++allocations;
  return __libc_realloc(old, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  *block = aligned_alloc(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}
void free(void* block) noexcept { __libc_free(block); }
}
#pragma GCC visibility pop

namespace pyplex::benchmarks {
namespace {

/// Enough that the cost of reading the clock is negligible.
constexpr int kLeasesBetweenClocks = 1000;

void serve() {
  InterpreterOptions options;
  options.computeThreads = 1;
  const InterpreterManager manager(options);

  const std::uint64_t atStart = allocations;
  Tensor::empty({1});
  if (allocations == atStart) throw Error("pyplex's allocations are not being counted");

  double allocationsPerLease = 0;
  const auto run = [&](const std::string& seconds) {
    const auto duration = toDuration(seconds);
    const std::uint64_t before = allocations;
    const Clock::time_point start = Clock::now();
    std::chrono::duration<double> elapsed{};
    double leases = 0;
    do {
      for (int i = 0; i < kLeasesBetweenClocks; ++i) manager.acquire();
      leases += kLeasesBetweenClocks;
      elapsed = Clock::now() - start;
    } while (elapsed < duration);
    allocationsPerLease = static_cast<double>(allocations - before) / leases;
    return std::to_string(leases / elapsed.count());
  };
  const auto count = [&](const std::string&) {
    std::ostringstream text;  // std::to_string would round a rare allocation down to none.
    text << allocationsPerLease;
    return text.str();
  };
  serveCommands({{"run", run}, {"allocations", count}});
}

}  // namespace
}  // namespace pyplex::benchmarks

int main() try { pyplex::benchmarks::serve(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
