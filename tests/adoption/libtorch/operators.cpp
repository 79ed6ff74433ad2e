// An operator that counts its calls, and so shows which copy of this library ran.
#include <torch/library.h>

std::int64_t countCall() {
  static std::int64_t calls = 0;
  return ++calls;
}

TORCH_LIBRARY(adoption, library) { library.def("count_call", countCall); }
