#include "tests/robustness/injection.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string_view>

namespace pyplex::testing {
namespace {

std::atomic<bool> armed{false};
std::atomic<Fault> armedFault;
std::atomic<int> calls;
std::atomic<int> failingCall;

// The hashes of the stacks that have allocated, which is not something that it may do itself.
std::array<std::atomic<std::size_t>, 1 << 14> stacks;

bool isNewStack() {
  void* frames[64];
  const std::size_t size = backtrace(frames, std::size(frames)) * sizeof(void*);
  const std::size_t hash = std::hash<std::string_view>()({reinterpret_cast<char*>(frames), size});
  for (std::size_t place = hash;; ++place) {
    std::size_t found = 0;
    if (stacks[place % stacks.size()].compare_exchange_strong(found, hash)) return true;
    if (found == hash) return false;
  }
}

bool fails(Fault fault, int error) {
  if (!armed || fault != armedFault || (fault == Fault::Allocation && !isNewStack())) return false;
  if (++calls != failingCall) return false;
  errno = error;
  return true;
}

}  // namespace

int whileFailing(Fault fault, int nth, const std::function<void()>& body) noexcept {
  armedFault = fault;
  failingCall = nth;
  calls = 0;
  std::fill(stacks.begin(), stacks.end(), 0);
  isNewStack();  // the first backtrace loads a library
  armed = true;
  body();
  armed = false;
  return calls;
}

}  // namespace pyplex::testing

using pyplex::testing::fails;
using pyplex::testing::Fault;

// The label keeps it apart from the headers' declarations, which differ among versions of glibc.
#define REPLACE(name, fault, error, failure, parameters, arguments)                                \
  auto failing_##name parameters noexcept->decltype(failure) __asm__(#name);                       \
  auto failing_##name parameters noexcept->decltype(failure) {                                     \
    static const auto real = reinterpret_cast<decltype(&failing_##name)>(dlsym(RTLD_NEXT, #name)); \
    return fails(fault, error) ? failure : real arguments;                                         \
  }

#pragma GCC visibility push(default)

REPLACE(mmap, Fault::Mapping, ENOMEM, MAP_FAILED,
        (void* at, size_t size, int protection, int flags, int file, off_t offset),
        (at, size, protection, flags, file, offset))
REPLACE(mmap64, Fault::Mapping, ENOMEM, MAP_FAILED,
        (void* at, size_t size, int protection, int flags, int file, off_t offset),
        (at, size, protection, flags, file, offset))
REPLACE(mprotect, Fault::Mapping, ENOMEM, -1, (void* at, size_t size, int protection),
        (at, size, protection))
REPLACE(open, Fault::Open, EMFILE, -1, (const char* path, int flags, int mode), (path, flags, mode))
REPLACE(open64, Fault::Open, EMFILE, -1, (const char* path, int flags, int mode),
        (path, flags, mode))
REPLACE(memfd_create, Fault::Open, EMFILE, -1, (const char* name, unsigned flags), (name, flags))
REPLACE(pthread_create, Fault::ThreadStart, EAGAIN, EAGAIN,
        (void* thread, void* attributes, void* function, void* argument),
        (thread, attributes, function, argument))

void* operator new(std::size_t size, const std::nothrow_t& /*unused*/) noexcept {
  return fails(Fault::Allocation, ENOMEM) ? nullptr : std::malloc(size != 0 ? size : 1);
}
void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

#pragma GCC visibility pop
