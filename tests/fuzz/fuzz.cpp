#include "tests/fuzz/fuzz.h"

#include <cstdio>
#include <cstdlib>

extern "C" {

void* __asan_region_is_poisoned(void* data, std::size_t size);

// A cap on memory. Past it, `new` is a finding, and malloc fails: zstd reserves the whole window
// that a frame asks for, though it touches only what it fills.
[[gnu::visibility("default")]] const char* __asan_default_options() {
  return "max_allocation_size_mb=64:allocator_may_return_null=1:quarantine_size_mb=32";
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  pyplex::fuzz::testInput({data, size});
  return 0;
}

}  // extern "C"

namespace pyplex::fuzz {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "ERROR: this does not hold: %s\n", promise);
  std::abort();
}

void requireReadable(const void* data, std::size_t size) {
  require(!__asan_region_is_poisoned(const_cast<void*>(data), size), "a result can be read");
}

}  // namespace pyplex::fuzz
