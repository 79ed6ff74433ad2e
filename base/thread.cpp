#include "base/thread.h"

#include <sys/resource.h>

#include <cstddef>
#include <system_error>

namespace pyplex::base {
namespace {

/// Linux's default `ulimit -s`, which Python's limits on recursion are made for.
constexpr std::size_t kUsualStack = std::size_t{8} << 20;
/// What stands for an unlimited stack. Only the pages that get used take memory.
constexpr std::size_t kDeepStack = std::size_t{256} << 20;

bool isUnlimited(int resource) noexcept {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

}  // namespace

bool hasShortStack() noexcept {
  static thread_local const bool isShort = [] {
    pthread_attr_t attributes;
    if (!isUnlimited(RLIMIT_STACK) || pthread_getattr_np(pthread_self(), &attributes) != 0) {
      return false;
    }
    std::size_t size = 0;
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    return size < kUsualStack;
  }();
  return isShort;
}

void Thread::start(void* (*run)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (isUnlimited(RLIMIT_STACK)) {
    // These two limits count a stack's unused pages as well.
    const bool isFree = isUnlimited(RLIMIT_AS) && isUnlimited(RLIMIT_DATA);
    pthread_attr_setstacksize(&attributes, isFree ? kDeepStack : kUsualStack);
  }
  pthread_t handle{};
  const int error = pthread_create(&handle, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  handle_ = handle;
}

void Thread::join() noexcept {
  if (const auto handle = std::exchange(handle_, std::nullopt)) pthread_join(*handle, nullptr);
}

void Thread::detach() noexcept {
  if (const auto handle = std::exchange(handle_, std::nullopt)) pthread_detach(*handle);
}

}  // namespace pyplex::base
