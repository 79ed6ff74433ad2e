// The boundary between the bridge and an optimised file's support library.
//
// That library is compiled against one version of torch when the file is made, so it can look
// inside a tensor, which the bridge cannot. Users store those files: this is part of their format,
// and a change to it needs a new format version. See docs/internals/compiler.md.
//
// Each function is called with the GIL. A `tensor` is the address of an at::Tensor.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

constexpr std::size_t kPyplexMaxDescription = 32;

struct PyplexRegionSupport {
  /// Whether this thread has gradients off, and no autocast, tracer or other mode of torch's on.
  bool (*modesAreDefault)();
  /// Writes at most kPyplexMaxDescription numbers: the address of the tensor's elements, and then
  /// all else that a graph may depend on. Returns how many, or 0 for a tensor that no graph takes.
  std::size_t (*describe)(const void* tensor, std::int64_t* numbers);
  /// Runs a graph without the GIL. Each output is a new reference to a Python object, or null if
  /// there was no memory for it. Returns false, with no outputs, if the graph failed.
  bool (*run)(void* graph, const void* const* tensors, std::size_t inputCount, void** outputs,
              std::size_t outputCount);
};

// The library exports these. _pyplex.regions.libraries calls them.
__attribute__((visibility("default"))) const PyplexRegionSupport* pyplexRegionSupport();
/// `library` is dlopen's handle of a library from AOTInductor. Returns null on failure.
__attribute__((visibility("default"))) void* pyplexOpenGraph(void* library, const char* device);
__attribute__((visibility("default"))) void pyplexCloseGraph(void* graph);

}  // extern "C"
