#pragma once

#include <unistd.h>

#include <new>

namespace pyplex::loader::detail {

/// For an allocation whose failure would end the process. It gives other threads about two seconds
/// to free memory, and only then throws std::bad_alloc.
template <typename Allocate>
auto retryOnOutOfMemory(Allocate allocate) {
  for (useconds_t pause = 1000; pause < 2000000; pause *= 2) {
    try {
      return allocate();
    } catch (const std::bad_alloc&) {
      usleep(pause);
    }
  }
  return allocate();
}

}  // namespace pyplex::loader::detail
