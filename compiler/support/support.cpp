// An optimised file's support library: the part of running a graph that needs torch's headers.
// `pyplex optimize` compiles it. interpreter/region_abi.h describes its functions.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_runtime/interface.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "region_abi.h"

// Declared here, so that optimising needs no Python headers.
extern "C" void* PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void* state);
void* THPVariable_Wrap(at::TensorBase&& tensor);  // NOLINT(readability-identifier-naming)

namespace {

/// A library from AOTInductor. Each of its "containers" runs one call at a time.
class Graph {
 public:
  Graph(void* library, const char* device) : device_(device) {
    const auto find = [&]<typename Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      TORCH_CHECK(function != nullptr, "it lacks ", name);
    };
    find(create_, "AOTInductorModelContainerCreateWithDevice");
    find(run_, "AOTInductorModelContainerRunSingleThreaded");
    find(delete_, "AOTInductorModelContainerDelete");
    giveBack(take());
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { std::for_each(idle_.begin(), idle_.end(), delete_); }

  AOTInductorModelContainerHandle take() {
    const std::lock_guard lock(mutex_);
    AOTInductorModelContainerHandle container = nullptr;
    if (idle_.empty()) {
      idle_.reserve(++containers_);
      TORCH_CHECK(create_(&container, 1, device_.str().c_str(), nullptr) == AOTI_RUNTIME_SUCCESS);
    } else {
      container = idle_.back();
      idle_.pop_back();
    }
    return container;
  }

  void giveBack(AOTInductorModelContainerHandle container) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(container);
  }

  /// The current stream of a GPU, so that the graph is ordered with the eager code around it.
  AOTInductorStreamHandle stream() const {
    if (device_.is_cpu()) return nullptr;
    const c10::Stream current = c10::impl::getDeviceGuardImpl(device_.type())->getStream(device_);
    return static_cast<AOTInductorStreamHandle>(current.native_handle());
  }

  /// It takes over the inputs' handles.
  bool run(AOTInductorModelContainerHandle container, AOTInductorStreamHandle onStream,
           std::vector<AtenTensorHandle>& inputs, std::vector<AtenTensorHandle>& outputs) const {
    return run_(container, inputs.data(), inputs.size(), outputs.data(), outputs.size(), onStream,
                nullptr) == AOTI_RUNTIME_SUCCESS;
  }

 private:
  const c10::Device device_;
  decltype(AOTInductorModelContainerCreateWithDevice)* create_ = nullptr;
  decltype(AOTInductorModelContainerRunSingleThreaded)* run_ = nullptr;
  decltype(AOTInductorModelContainerDelete)* delete_ = nullptr;

  /// Guards the rest.
  std::mutex mutex_;
  std::vector<AOTInductorModelContainerHandle> idle_;
  std::size_t containers_ = 0;
};

bool modesAreDefault() {
  // Autocast, tracing, functorch and dispatch modes each turn on a key of the dispatcher.
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return c10::default_included_set.isSupersetOf(keys.included_) &&
         keys.excluded_.isSupersetOf(c10::default_excluded_set) && !c10::GradMode::is_enabled() &&
         !at::impl::torch_function_mode_enabled() &&
         c10::get_default_dtype_as_scalartype() == c10::ScalarType::PYPLEX_DEFAULT_DTYPE;
}

std::size_t describe(const void* address, std::int64_t* numbers) {
  const c10::TensorImpl& tensor =
      *static_cast<const at::TensorBase*>(address)->unsafeGetTensorImpl();
  const c10::DispatchKeySet keys = tensor.key_set();
  if (!keys.has(c10::DispatchKey::Dense) || keys.has(c10::DispatchKey::Python)) return 0;
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  if (3 + 2 * sizes.size() > kPyplexMaxDescription || !tensor.unsafe_storage()) return 0;
  std::int64_t* next = numbers;
  *next++ = reinterpret_cast<std::intptr_t>(tensor.unsafe_storage().data()) +
            tensor.storage_offset() * static_cast<std::int64_t>(tensor.dtype().itemsize());
  // The keys tell the kind of device, and whether the tensor is lazily negated or conjugated.
  *next++ = static_cast<std::int64_t>(keys.raw_repr());
  *next++ = static_cast<std::int64_t>(tensor.dtype().toScalarType()) << 32 |
            std::int64_t{static_cast<std::uint16_t>(tensor.device().index())} << 16 |
            static_cast<std::int64_t>(sizes.size()) << 1 | std::int64_t{tensor.requires_grad()};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    *next++ = sizes[i];
    *next++ = strides[i];
  }
  return static_cast<std::size_t>(next - numbers);
}

/// A handle is a pointer to an at::Tensor, which is a TensorBase with more member functions.
using Owned = std::unique_ptr<at::TensorBase>;

bool run(void* address, const void* const* tensors, std::size_t inputCount, void** results,
         std::size_t outputCount) try {
  Graph& graph = *static_cast<Graph*>(address);
  // Dropping a tensor's last reference outside Python takes the GIL. These are dropped with it.
  std::vector<at::TensorBase> kept;
  std::vector<Owned> owned(inputCount);
  std::vector<AtenTensorHandle> inputs(inputCount);
  std::vector<AtenTensorHandle> outputs(outputCount);
  for (std::size_t i = 0; i < inputCount; ++i) {
    const auto& tensor = *static_cast<const at::TensorBase*>(tensors[i]);
    if (tensor.use_count() == 1) kept.push_back(tensor);
    owned[i] = std::make_unique<at::TensorBase>(tensor);
  }
  AOTInductorStreamHandle stream = graph.stream();
  AOTInductorModelContainerHandle container = graph.take();
  for (std::size_t i = 0; i < inputCount; ++i) {
    inputs[i] = reinterpret_cast<AtenTensorHandle>(owned[i].release());
  }

  void* thread = PyEval_SaveThread();
  const bool succeeded = graph.run(container, stream, inputs, outputs);
  PyEval_RestoreThread(thread);

  graph.giveBack(container);
  for (std::size_t i = 0; i < outputCount; ++i) {
    const Owned output(reinterpret_cast<at::TensorBase*>(outputs[i]));
    if (succeeded) results[i] = THPVariable_Wrap(std::move(*output));
  }
  return succeeded;
} catch (const std::exception&) {
  return false;
}

}  // namespace

const PyplexRegionSupport* pyplexRegionSupport() {
  static constexpr PyplexRegionSupport kSupport{modesAreDefault, describe, run};
  return &kSupport;
}

void* pyplexOpenGraph(void* library, const char* device) try {
  return new Graph(library, device);
} catch (const std::exception&) {
  return nullptr;
}

void pyplexCloseGraph(void* graph) { delete static_cast<Graph*>(graph); }
