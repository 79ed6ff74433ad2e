#include "interpreter/torch_interop.h"

#include <dlfcn.h>

#include <atomic>
#include <string>
#include <utility>

#include "interpreter/dlpack_codes.h"

namespace pyplex::bridge {
namespace {

constexpr const char* kCapsuleName = "dltensor";

py::object fromCompat(const char* name) { return helper("_pyplex.torch_compat", name); }

/// The function whose symbol torch_compat has under `name`. Null if this build of torch lacks it.
template <typename Function>
Function* findInC10(const char* name) {
  const std::string symbol = py::str(fromCompat(name));
  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(library != nullptr ? dlsym(library, symbol.c_str()) : nullptr);
}

/// What each call needs from torch, looked up once.
struct Torch {
  py::object tensorType = helper("torch", "Tensor");
  py::object toDLPack = fromCompat("to_dlpack");
  py::object fromDLPack = fromCompat("from_dlpack");
  py::object detach = tensorType.attr("detach");
  py::object isNegated = tensorType.attr("is_neg");
  py::object requiresGrad = own(PyUnicode_InternFromString("requires_grad"));
  // Setting the gradient mode through Python would take a tenth of a short call.
  bool (*getGradMode)() = findInC10<bool()>("GET_GRAD_MODE_SYMBOL");
  void (*setGradMode)(bool) = findInC10<void(bool)>("SET_GRAD_MODE_SYMBOL");
};

thread_local std::optional<bool> deferredGradMode;

// Never freed. Importing gives up the GIL, so two threads may each make one.
std::atomic<const Torch*> theTorch{nullptr};

const Torch& importTorch() {
  const Torch* torch = theTorch.load(std::memory_order_acquire);
  if (torch == nullptr) {
    torch = new Torch;
    theTorch.store(torch, std::memory_order_release);
  }
  return *torch;
}

const Torch* torchIfImported() {
  if (const Torch* torch = theTorch.load(std::memory_order_acquire)) return torch;
  // Set lazily, since waiting for a static's guard could deadlock with a free-threaded collection.
  static std::atomic<PyObject*> name{nullptr};
  if (name == nullptr) name = own(PyUnicode_InternFromString("torch")).release().ptr();
  PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), name);
  return module != nullptr && module != Py_None ? &importTorch() : nullptr;
}

py::object callWith(const py::object& function, py::handle argument) {
  return own(PyObject_CallOneArg(function.ptr(), argument.ptr()));
}

/// Returns the mode that it replaces.
bool exchangeGradMode(const Torch& torch, bool enabled) {
  if (torch.getGradMode != nullptr && torch.setGradMode != nullptr) {
    const bool previous = torch.getGradMode();
    torch.setGradMode(enabled);
    return previous;
  }
  const bool previous = helper("torch", "is_grad_enabled")().cast<bool>();
  helper("torch", "set_grad_enabled")(enabled);
  return previous;
}

/// Whether every supported torch takes this type through DLPack as it is.
bool isClassic(DLDataType type) {
  switch (type.code) {
    case dlpack::kInt:
    case dlpack::kFloat:
    case dlpack::kBFloat:
      return type.lanes == 1 && type.bits >= 8;
    case dlpack::kUInt:
      return type.lanes == 1 && type.bits == 8;
    default:
      return false;
  }
}

void destroyUnusedCapsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName) != 0) {
    dlpack::destroy(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName)));
  }
}

}  // namespace

py::object importTensor(PyplexNode& node) {
  const Torch& torch = importTorch();
  DLTensor& tensor = node.tensor->dl_tensor;
  // Pinned memory is the CPU's to torch, which refuses this label.
  if (tensor.device.device_type == kDLCUDAHost) tensor.device = {kDLCPU, 0};
  if (tensor.device.device_type != kDLCPU) {
    helper("_pyplex.convert.tensors", "prepare_import")(static_cast<int>(tensor.device.device_type),
                                                        tensor.device.device_id);
  }
  // Other types travel as integers of the same width, and are then viewed as what they are.
  py::object realType;
  if (!isClassic(tensor.dtype) &&
      !(tensor.dtype.code == dlpack::kComplex && tensor.dtype.bits >= 64)) {
    realType =
        helper("_pyplex.convert.tensors", "torch_dtype")(tensor.dtype.code, tensor.dtype.bits);
    tensor.dtype.code = dlpack::kInt;
  }
  const py::object capsule = own(PyCapsule_New(node.tensor, kCapsuleName, destroyUnusedCapsule));
  node.tensor = nullptr;
  py::object result = callWith(torch.fromDLPack, capsule);
  return realType ? result.attr("view")(realType) : result;
}

DLManagedTensor* tryExportTensor(py::handle object, bool shared) {
  const Torch* torch = torchIfImported();
  if (torch == nullptr || !py::type::handle_of(object).is(torch->tensorType)) return nullptr;
  if (callWith(torch->isNegated, object).ptr() == Py_True) return nullptr;

  // Detaching drops the graph. It also gives us a tensor object of our own, so that the memory
  // stays if the model later points its tensor somewhere else.
  py::object detached;
  if (shared || own(PyObject_GetAttr(object.ptr(), torch->requiresGrad.ptr())).ptr() == Py_True) {
    detached = callWith(torch->detach, object);
    object = detached;
  }
  PyObject* exported = PyObject_CallOneArg(torch->toDLPack.ptr(), object.ptr());
  if (exported == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  const py::object capsule = own(exported);
  const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(exported, kCapsuleName));
  if (managed == nullptr) throw py::error_already_set();
  const DLTensor& tensor = managed->dl_tensor;
  // An 8-bit type is left to Python, since torch also exports its sub-byte types as 8-bit integers.
  const bool plain = isClassic(tensor.dtype) && tensor.dtype.bits > 8 &&
                     tensor.device.device_type == kDLCPU && tensor.data != nullptr;
  return plain ? takeFromCapsule(capsule) : nullptr;
}

DLManagedTensor* takeFromCapsule(py::handle capsule) {
  auto* tensor = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (tensor == nullptr || PyCapsule_SetName(capsule.ptr(), "used_dltensor") != 0) {
    throw py::error_already_set();
  }
  return tensor;
}

bool isTorchImported() { return torchIfImported() != nullptr; }

void deferGradientMode(bool enabled) { deferredGradMode = enabled; }

void applyDeferredGradientMode() {
  const Torch* torch = deferredGradMode ? torchIfImported() : nullptr;
  if (torch != nullptr) exchangeGradMode(*torch, *std::exchange(deferredGradMode, std::nullopt));
}

GradientMode::GradientMode(PyplexGradients mode) {
  if (mode == PyplexGradients::Unchanged) return;
  const bool enabled = mode == PyplexGradients::On;
  if (const Torch* torch = torchIfImported()) {
    previous_ = exchangeGradMode(*torch, enabled);
    state_ = State::Set;
  } else {
    previous_ = std::exchange(deferredGradMode, enabled);
    state_ = State::Deferred;
  }
}

GradientMode::~GradientMode() {
  if (state_ == State::Unchanged) return;
  const Torch* torch = theTorch.load(std::memory_order_acquire);
  if (state_ == State::Deferred) deferredGradMode = torch != nullptr ? std::nullopt : previous_;
  try {
    if (torch != nullptr) exchangeGradMode(*torch, previous_.value_or(true));
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("restoring the gradient mode");
  }
}

}  // namespace pyplex::bridge
