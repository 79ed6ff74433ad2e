// Ways to crash, for an interpreter to load with ctypes.
#include <pthread.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace faults {

// Not static, and through a pointer, so that compilers neither warn of the faults nor remove them.
int* volatile nowhere = reinterpret_cast<int*>(16);
void (*volatile nothing)() = nullptr;
void (*volatile release)(void*) = std::free;

void store(int value) { *nowhere = value; }  // the faulting line

int recurse(int depth) { return nowhere != nullptr ? recurse(depth + 1) + 1 : depth; }

void onNewThread(void* (*body)(void*)) {
  pthread_t thread{};
  pthread_create(&thread, nullptr, body, nullptr);
  pthread_join(thread, nullptr);
}

}  // namespace faults

#pragma GCC visibility push(default)
extern "C" {

void writeNowhere() { faults::store(1); }

void callNothing() { faults::nothing(); }

void overflowStack() { faults::recurse(0); }

void crashOnNativeThread() {
  faults::onNewThread([](void*) -> void* {
    writeNowhere();
    return nullptr;
  });
}

/// glibc notices inside free, and aborts with its arena locked.
void corruptHeap() {
  constexpr std::size_t kSize = 5000;
  auto* block = static_cast<char*>(std::malloc(kSize));
  std::memset(block + kSize * (faults::nowhere != nullptr), 0xff, 64);
  faults::release(block);
}

/// Leaves every return address on the way to the caller pointing at nothing.
void smashStack() {
  std::memset(__builtin_frame_address(0), 0x41, faults::nowhere != nullptr ? 512 : 0);
  faults::store(1);
}

/// Overwrites a Python object, and crashes before anything else can notice.
void smashObject(char* object, std::size_t size) {
  std::memset(object, 0x41, size);
  faults::store(1);
}
}
#pragma GCC visibility pop
