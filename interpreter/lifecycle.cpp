// Starting and finalising Python, its thread states, and the table that the runtime calls.

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "bridge_stamp.h"
#include "interpreter/call.h"
#include "interpreter/dlpack_codes.h"
#include "interpreter/interrupt.h"
#include "interpreter/native_module.h"
#include "interpreter/region.h"
#include "interpreter/support.h"

namespace pyplex::bridge {
namespace {

struct SourceFile {
  const char* path;
  const char* text;
};

constexpr SourceFile kSourceFiles[] = {
#include "python_sources.inc"
};

// The embedded files are imported by _pyplex.modules, which is one of them and so is run by hand.
constexpr const char* kBootstrap = R"(
import sys
module = sys.modules["_pyplex.modules"] = type(sys)("_pyplex.modules")
exec(compile(files["_pyplex/modules.py"], "<pyplex>/_pyplex/modules.py", "exec"), vars(module))
module.install(files)
import _pyplex.operations
)";

/// By default Python maps each arena of its allocator separately. From the namespace's heap they
/// get huge pages, and cost no system call. Each is aligned to a pool, or Python would waste one.
void takeArenasFromMalloc() {
  PyObjectArenaAllocator allocator{
      nullptr,
      [](void*, std::size_t size) {
        constexpr std::size_t kPool = 16 * 1024;
        void* arena = nullptr;
        return posix_memalign(&arena, size > kPool ? kPool : 16, size) == 0 ? arena : nullptr;
      },
      [](void*, void* arena, std::size_t) { std::free(arena); }};
  PyObject_SetArenaAllocator(&allocator);
}

/// Configures Python as its executable would, except for what belongs to the host: the locale,
/// signals and C's standard streams.
PyStatus initialize(const char* executable, bool privateHeap) {
  PyPreConfig preConfig;
  PyPreConfig_InitPythonConfig(&preConfig);
  preConfig.parse_argv = 0;
  preConfig.configure_locale = 0;
  preConfig.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&preConfig);
  if (PyStatus_Exception(status) != 0) return status;
  if (privateHeap) takeArenasFromMalloc();
  if (PyImport_AppendInittab("_pyplex_native", initNativeModule) != 0) return PyStatus_NoMemory();

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.parse_argv = 0;
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  // From this, Python works out sys.executable, the prefix and any virtual environment.
  status = PyConfig_SetBytesString(&config, &config.program_name, executable);
  if (PyStatus_Exception(status) == 0) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

void importOurModules() {
  const py::dict files;
  for (const SourceFile& file : kSourceFiles) files[file.path] = file.text;
  const py::dict globals;
  globals["files"] = files;
  own(PyRun_String(kBootstrap, Py_file_input, globals.ptr(), globals.ptr()));
}

void start(const char* executable, bool privateHeap, PyplexReceiver receiver) {
  // Python code expects OSError in place of these signals. The host's handlers stay as they are.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const PyStatus status = initialize(executable, privateHeap);
  if (PyStatus_Exception(status) != 0) {
    replyWithError(receiver, "RuntimeError",
                   status.err_msg != nullptr ? status.err_msg : "Python asked to exit");
    return;
  }
  try {
    importOurModules();
    PyplexNode none{};
    receiver.receive(receiver.context, PyplexStatus::Ok, &none);
  } catch (const std::exception&) {
    replyWithCurrentException(receiver);
  }
  PyEval_SaveThread();
}

void finalize() {
  PyGILState_Ensure();
  Py_FinalizeEx();
}

int enter(void** newThreadState) {
  const bool first = PyGILState_GetThisThreadState() == nullptr;
  const PyGILState_STATE entry = PyGILState_Ensure();
  if (first) {
    // Python deletes a thread state when its count reaches zero. An extra count keeps it for reuse.
    PyGILState_Ensure();
    *newThreadState = PyThreadState_Get();
  }
  return entry;
}

void leave(int entry) { PyGILState_Release(static_cast<PyGILState_STATE>(entry)); }

/// From Python 3.12, deleting another thread's state makes the calling thread forget its own, so
/// that its next PyGILState_Ensure deadlocks. A temporary state takes that loss, and switching
/// back from it restores the link.
void deleteThreadState(PyThreadState* ended) {
  PyThreadState_Clear(ended);
  PyThreadState* temporary = PyThreadState_New(PyInterpreterState_Get());
  if (temporary == nullptr) return;
  PyThreadState* own = PyThreadState_Swap(temporary);
  PyThreadState_Clear(temporary);
  PyThreadState_Delete(ended);
  PyThreadState_DeleteCurrent();
  PyEval_RestoreThread(own);
}

/// Returns false if Python did nothing, because another collection is under way.
bool tryToCollect() {
  // With this cycle, a collection that does run finds something.
  PyObject* cycle = PyList_New(0);
  if (cycle == nullptr || PyList_Append(cycle, cycle) != 0) PyErr_Clear();
  Py_XDECREF(cycle);
  // PyGC_Collect also does nothing while the program has automatic collection turned off.
  const bool wasEnabled = PyGC_Enable() != 0;
  const bool hasRun = PyGC_Collect() > 0;
  if (!wasEnabled) PyGC_Disable();
  return hasRun;
}

void release(const PyplexGarbage* items, std::size_t count) {
  static std::atomic<bool> isCollectionDue{false};
  for (const PyplexGarbage* item = items; item != items + count; ++item) {
    switch (item->kind) {
      case PyplexGarbageKind::Replica:
        isCollectionDue = true;
        [[fallthrough]];
      case PyplexGarbageKind::Object:
        Py_DECREF(static_cast<PyObject*>(item->pointer));
        break;
      case PyplexGarbageKind::Tensor:
        dlpack::destroy(static_cast<DLManagedTensor*>(item->pointer));
        break;
      case PyplexGarbageKind::ThreadState:
        deleteThreadState(static_cast<PyThreadState*>(item->pointer));
        break;
    }
  }
  // A __del__ in one collection may release more. That collection, or else the next release, then
  // makes up for the one that could not run.
  while (isCollectionDue && isCollectionDue.exchange(false)) {
    if (tryToCollect()) continue;
    isCollectionDue = true;
    break;
  }
}

constexpr PyplexBridge kBridge{kPyplexBridgeVersion,
                               start,
                               finalize,
                               enter,
                               leave,
                               call,
                               release,
                               watchForInterrupt,
                               pyplexWalkPythonStack,
                               kPyplexBridgeStamp,
                               countRegionsIn};

}  // namespace
}  // namespace pyplex::bridge

const PyplexBridge* pyplexBridge() { return &pyplex::bridge::kBridge; }
