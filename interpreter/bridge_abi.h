// The boundary between the runtime and the bridge, which lives inside an interpreter's namespace.
//
// The two sides have separate C++ runtimes, so only plain C data crosses: no C++ type, exception
// or allocator. Whoever allocates something supplies the function that frees it.
//
// Everything that the runtime does in Python is one operation, `call`. Getting an attribute or
// importing a module is a call of a function in python/_pyplex/operations.py.
//
// This file is append-only: add members and enumerators at the end, and never move or remove one.
// Then the runtime can read `version` and `stamp` from a bridge of any age, and refuse a stale one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpreter/python_stack.h"

struct DLManagedTensor;

extern "C" {

/// Version 1 had no stamp. Later changes need no new version, since they change the stamp.
constexpr std::uint32_t kPyplexBridgeVersion = 2;

/// How deeply values may nest. Both sides recurse, on stacks whose size they do not choose.
constexpr int kPyplexMaxDepth = 200;

enum class PyplexKind : std::uint32_t {
  None,
  Bool,        // integer
  Int,         // integer
  Float,       // real
  String,      // text, size: UTF-8
  Bytes,       // text, size
  Tensor,      // tensor
  List,        // `size` values follow
  Tuple,       // `size` values follow
  NamedTuple,  // `size` pairs of a name and a value follow
  Dict,        // `size` pairs of a key and a value follow
  Object,      // object: borrowed in an argument, and a new reference in a reply
  Function,    // function
};

struct PyplexFunction;

/// Values cross as an array of nodes, each container before its contents. The receiver takes a
/// tensor, a function or a reply's object by setting the pointer to null; the sender frees the
/// rest. A tensor that comes from Python must be given back through `release`.
struct PyplexNode {
  PyplexKind kind;
  std::size_t size;
  union {
    std::int64_t integer;
    double real;
    const char* text;
    DLManagedTensor* tensor;
    void* object;
    PyplexFunction* function;
  };
};

/// `positional` values, and then `keywords` pairs of a name and a value.
struct PyplexArguments {
  PyplexNode* nodes;
  std::size_t positional;
  std::size_t keywords;
};

/// What a host function returned: one value, or the text of its exception.
struct PyplexReturn {
  PyplexNode* nodes;
  const char* error;
  /// Called with the GIL.
  void (*dispose)(PyplexReturn* self);
};

struct PyplexFunction {
  /// Called without the GIL. Returns null if it is out of memory.
  PyplexReturn* (*call)(PyplexFunction* self, const PyplexArguments* arguments);
  void (*dispose)(PyplexFunction* self);
};

/// With any status but Ok, a reply is three strings: the type, the message and the traceback.
enum class PyplexStatus : std::uint32_t { Ok, PythonError, ConversionError, PackageError };

/// Called once. The nodes last until it returns.
struct PyplexReceiver {
  void (*receive)(void* context, PyplexStatus status, PyplexNode* nodes);
  void* context;
};

/// Ties an interrupt to one call, so that it can never reach a later one. The runtime owns it.
struct PyplexInterruptTarget {
  /// The thread's state while the call runs, and else null. Only the bridge uses it.
  void* thread;
  /// The runtime sets it when the call is given up. Both sides use atomic operations on it.
  bool interrupted;
  /// Keeps the target alive until `release` gets the result, which is null if memory ran out.
  void* (*retain)(PyplexInterruptTarget* self);
  void (*release)(void* owner);
};

/// The gradient mode for one call. The thread gets its earlier mode back afterwards.
enum class PyplexGradients : std::uint8_t { Unchanged, Off, On };

struct PyplexCall {
  /// Null means the module _pyplex.operations.
  void* target;
  /// The attribute of the target to call. Empty means the target itself.
  const char* method;
  std::size_t methodSize;
  PyplexArguments arguments;
  PyplexGradients gradients;
  /// Reply with a reference to the result, and not with its value.
  bool wantObject;
  /// Null if the call cannot be interrupted.
  PyplexInterruptTarget* interruptTarget;
  /// A number for the model whose torch settings the call runs with. 0 leaves them as they are.
  std::uint64_t model;
};

enum class PyplexGarbageKind : std::uint32_t {
  Object,
  /// An object that may hold much memory in reference cycles, which are collected afterwards.
  Replica,
  Tensor,
  /// The state of a thread that has ended.
  ThreadState,
};

struct PyplexGarbage {
  PyplexGarbageKind kind;
  void* pointer;
};

/// Calls of compiled regions. The runtime owns it, and both sides use atomic operations on it.
struct PyplexRegionCounts {
  std::uint64_t compiled;
  std::uint64_t eager;
};

struct PyplexBridge {
  std::uint32_t version;

  /// Starts Python, with the calling thread as its main thread. Returns without the GIL.
  void (*start)(const char* executable, bool privateHeap, PyplexReceiver receiver);
  /// On the main thread, without the GIL, when no other thread is between enter and leave.
  void (*finalize)();

  /// Takes the GIL; it nests. A thread's first entry makes a thread state that later entries
  /// reuse, and stores it in `newThreadState`, to be released after the thread has ended.
  int (*enter)(void** newThreadState);
  void (*leave)(int entry);

  // These need the GIL.
  void (*call)(const PyplexCall* call, PyplexReceiver receiver);
  void (*release)(const PyplexGarbage* items, std::size_t count);
  /// While it is on, a call that has been given up raises a BaseException at the next safe place.
  /// Turn it off once the call has ended. Returns false if it failed, and then it may work later.
  bool (*watchForInterrupt)(PyplexInterruptTarget* target, bool isOn);

  /// For a crash report. It needs no GIL, and works in a signal handler.
  void (*walkStack)(PyplexFrameVisitor visit, void* context);

  /// A hash of this header and of the Python files, whose functions the runtime calls by name.
  const char* stamp;

  /// Call it before `start`. The counts must last until `finalize` returns.
  void (*countRegionsIn)(PyplexRegionCounts* counts);
};

/// The bridge's one exported symbol.
__attribute__((visibility("default"))) const PyplexBridge* pyplexBridge();

}  // extern "C"
