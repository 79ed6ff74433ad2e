#include "runtime/engine/signal_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <optional>

namespace pyplex::detail {
namespace {

/// Including a guard page. It is large because the host's handlers run on the stack too.
constexpr std::size_t kSize = std::size_t{512} << 10;

void release(void* memory) noexcept {
  stack_t current{};
  if (sigaltstack(nullptr, &current) != 0) return;
  if (current.ss_sp == memory) {
    current.ss_flags = SS_DISABLE;
    if (sigaltstack(&current, nullptr) != 0) return;
  }
  munmap(memory, kSize);
}

// A key and not a thread_local, whose destructor would take ld.so's lock to be registered.
std::optional<pthread_key_t> createKey() noexcept {
  pthread_key_t key{};
  return pthread_key_create(&key, release) == 0 ? std::optional(key) : std::nullopt;
}

}  // namespace

void ensureSignalStack() noexcept {
  static const std::optional<pthread_key_t> key = createKey();
  stack_t stack{};
  if (!key || pthread_getspecific(*key) != nullptr || sigaltstack(nullptr, &stack) != 0 ||
      (stack.ss_flags & SS_DISABLE) == 0) {
    return;
  }
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return;
  mprotect(memory, static_cast<std::size_t>(getpagesize()), PROT_NONE);
  stack = {.ss_sp = memory, .ss_flags = 0, .ss_size = kSize};
  if (sigaltstack(&stack, nullptr) != 0 || pthread_setspecific(*key, memory) != 0) release(memory);
}

}  // namespace pyplex::detail
