"""Every private name of torch that the bridge uses, with the versions that have it.

"All" means from 1.13 to 2.16. Importing this module does not import torch.
"""

from __future__ import annotations

import pkgutil
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Each key is an attribute of this module, if the installed torch has the name beside it.
_NAMES = {
    # All.
    "to_dlpack": "torch._C:_to_dlpack",
    "from_dlpack": "torch._C:_from_dlpack",
    "is_zero_tensor": "torch:Tensor._is_zerotensor",
    "element_size": "torch._utils:_element_size",
    "dtypes_by_storage_class": "torch.storage:_storage_type_to_dtype_map",
    "ZipReader": "torch._C:PyTorchFileReader",
    "ZipWriter": "torch._C:PyTorchFileWriter",
    "packaged_modules": "torch.package.package_importer:_package_imported_modules",
    "compile_forward": "torch.fx.graph_module:_forward_from_src",
    "deserialize_graph_module": "torch.fx.graph_module:_deserialize_graph_module",
    # All, although 2.16 has dropped the public torch.jit.load, save, script and trace.
    "load_script": "torch.jit._serialization:load",
    "import_script": "torch._C:_import_ir_module_from_package",
    "wrap_script": "torch.jit._recursive:wrap_cpp_module",
    "CompilationUnit": "torch._C:CompilationUnit",
    "StorageContext": "torch._C:DeserializationStorageContext",
    "ScriptSerializer": "torch._C:ScriptModuleSerializer",
    "script_members": "torch._C:_jit_debug_module_iterators",
    # All, unless PYTORCH_JIT=0.
    "construct_script": "torch.jit._script:RecursiveScriptModule._construct",
    "ScriptModule": "torch.jit._script:ScriptModule",
    # From 2.0.
    "count_function_modes": "torch._C:_len_torch_function_stack",
    "function_mode_at": "torch._C:_get_function_stack_at",
    "pop_function_mode": "torch._C:_pop_torch_function_stack",
    "push_function_mode": "torch._C:_push_on_torch_function_stack",
    "dispatch_modes": "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "InferenceMode": "torch._C:_InferenceMode",
    # From 2.8.
    "PT2_VERSION": "torch.export.pt2_archive._package:ARCHIVE_VERSION_VALUE",
    "load_exported_programs": "torch.export.pt2_archive._package:_load_exported_programs",
    "CompiledModel": "torch.export.pt2_archive._package:AOTICompiledModel",
    # From 2.6.
    "load_compiled": "torch._inductor.package:load_package",
    "CompiledLoader": "torch._C._aoti:AOTIModelPackageLoader",
    # With torch.export.
    "pytree_types": "torch.utils._pytree:SERIALIZED_TYPE_TO_PYTHON_TYPE",
    "load_pytree_spec": "torch.utils._pytree:treespec_loads",
}

# The parts of torch that register a namespace's operators, and that `import torch` leaves out.
# A version may lack any of them.
OPERATOR_MODULES = {
    "_c10d_functional": ["torch.distributed._functional_collectives"],
    "c10d_functional": ["torch.distributed._functional_collectives"],
    "export": ["torch.export.custom_ops"],
    "higher_order": ["torch._higher_order_ops", "torch._dynamo"],
    "inductor": ["torch._inductor.inductor_prims"],
    "onnx": ["torch.onnx.ops"],
    "onnx_symbolic": ["torch.onnx.ops"],
    "prims": ["torch._prims", "torch._inductor.inductor_prims"],
    "quantized_decomposed": ["torch.ao.quantization.fx._decomposed"],
    "semi_structured": ["torch.sparse.semi_structured"],
    "torch_attn": ["torch.nn.attention.varlen"],
}

# All: c10::GradMode's functions in libc10.so.
GET_GRAD_MODE_SYMBOL = "_ZN3c108GradMode10is_enabledEv"
SET_GRAD_MODE_SYMBOL = "_ZN3c108GradMode11set_enabledEb"
# All: the thread-local variable in libc10.so with the dispatcher's keys. Zeros are the defaults.
DISPATCH_KEYS_SYMBOL = "_ZN3c104impl26raw_local_dispatch_key_setE"
# From 2.0: the number of this thread's function modes, in libtorch_cpu.so.
COUNT_FUNCTION_MODES_SYMBOL = "_ZN2at4impl22PythonTorchFunctionTLS9stack_lenEv"
# All: the function that a package's pickle names for each TorchScript module in it.
SCRIPT_UNPICKLER = b"unpackage_script_module"
# All: where a ScriptModule has its C++ module, a GraphModule its graph, and a storage its address.
CPP_MODULE, GRAPH, STORAGE_ADDRESS = "_c", "_graph", "_cdata"
# With torch.export, so not 1.13: where an export's module has the structure of its arguments.
INPUT_SPEC = "_in_spec"
OUTPUT_SPEC = "_out_spec"
# From 2.7: the operator with which an export checks a tensor's device and type.
METADATA_ASSERTION = "aten._assert_tensor_metadata.default"
# All: where an nn.Module keeps the attributes that it registers.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
# From 2.1: an nn.Module calls this attribute, if it is set, in place of its hooks and forward.
# It is left out of a copy or a pickle.
COMPILED_CALL = "_compiled_call_impl"


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    import torch

    try:
        return pkgutil.resolve_name(_NAMES[name])
    except ImportError as error:
        raise AttributeError(f"torch {torch.__version__} has no {_NAMES[name]}") from error


def untyped_storage(storage: Any) -> Any:
    """Unwraps a TypedStorage. The attribute is _storage in 1.13, and _untyped_storage from 2.0."""
    return getattr(storage, "_untyped_storage", getattr(storage, "_storage", storage))


def typed_storage(storage: Any, dtype: Any) -> Any:
    """The wrapper that torch rebuilds tensors from. From 2.0 it warns unless it is _internal."""
    import torch

    quiet = {"_internal": True} if hasattr(torch.storage, "_warn_typed_storage_removal") else {}
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, **quiet)


def eager_call_of(module: Any) -> Any:
    """All: what calling a module does when it has no COMPILED_CALL."""
    return module._call_impl


def weight_tables(module: Any) -> tuple[Any, Any]:
    """All: a module's own parameters and buffers, by name. Assigning to an item replaces it."""
    return module._parameters, module._buffers


def has_forward_hooks(module: Any) -> bool:
    """All."""
    return bool(module._forward_pre_hooks or module._forward_hooks)


def is_hook_table(name: str) -> bool:
    """All: whether an nn.Module's attribute with this name is a dict whose keys are hooks' ids."""
    return name.startswith(("_forward_", "_backward_")) and "_hooks" in name


def is_plain_tensor(tensor: Any) -> bool:
    """From 2.0: whether its memory holds its values, as sizes and strides describe."""
    import torch

    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    is_lazy = tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()
    return not is_lazy and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_operator(value: object) -> bool:
    """All: whether it is one of torch.ops."""
    return type(value).__module__ == "torch._ops" and callable(value)


def view_base(tensor: Any) -> Any:
    """All. The tensor that a view was made from, or None."""
    return tensor._base


def argument_names(operator: object) -> list[str]:
    """All. Empty unless it is one overload of one of torch.ops."""
    return [each.name for each in getattr(getattr(operator, "_schema", None), "arguments", ())]


def forward_ad_level() -> tuple[dict[str, Any], str]:
    """All: the namespace and the name of a variable that is -1 outside forward-mode autograd."""
    return vars(sys.modules["torch.autograd.forward_ad"]), "_current_level"


def default_device_context() -> Any:
    """From 2.0: the function mode that torch.set_default_device made on this thread, or None."""
    import torch

    context = getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None)
    return getattr(context, "device_context", context if hasattr(context, "device") else None)


def autocast_dtype(device: str) -> Any:
    """Before 2.4 there is one function for each kind of device, which later versions deprecate."""
    import torch

    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(device)
    return torch.get_autocast_cpu_dtype() if device == "cpu" else torch.get_autocast_gpu_dtype()


def set_autocast_dtype(device: str, dtype: Any) -> None:
    import torch

    if hasattr(torch, "set_autocast_dtype"):
        torch.set_autocast_dtype(device, dtype)
    else:
        (torch.set_autocast_cpu_dtype if device == "cpu" else torch.set_autocast_gpu_dtype)(dtype)


def operator_names() -> list[str]:
    """All."""
    return sys.modules["torch"]._C._dispatch_get_all_op_names()


def python_kernels() -> list[str]:
    """All: what torch.library has registered, each as namespace/operator/dispatch key."""
    return list(getattr(sys.modules.get("torch.library"), "_impls", ()))


def global_hook_ids() -> list[object]:
    """All: the hooks that run for every nn.Module."""
    names = vars(sys.modules["torch.nn.modules.module"])
    return [key for name in names if re.fullmatch("_global_.*_hooks", name) for key in names[name]]


def fx_sources() -> dict[str, str]:
    """All: the text of each graph that FX has compiled, by its made-up file name."""
    loader = getattr(sys.modules.get("torch.fx.graph_module"), "_loader", None)
    return getattr(loader, "eval_cache", {})


def fx_wrapping_globals() -> list[dict[str, Any]]:
    """The globals of each module or graph that has called torch.fx.wrap."""
    table = _fx_table("_wrapped_fns_to_patch")
    return [pair[0] for pair in table] if isinstance(table, list) else list(table.values())


def fx_forget_wrapping(is_stale: Callable[[dict[str, Any]], bool]) -> None:
    table = _fx_table("_wrapped_fns_to_patch")  # All: a list of pairs in 1.13, and later a dict
    if isinstance(table, list):
        table[:] = [pair for pair in table if not is_stale(pair[0])]
        return
    for key, names in list(table.items()):
        if is_stale(names):
            table.pop(key, None)
            _fx_table("_wrapped_fn_threads").pop(key, None)  # in 2.16, and not in 2.14


def _fx_table(name: str) -> Any:
    return getattr(sys.modules.get("torch.fx._symbolic_trace"), name, {})


class ImporterHooks:
    """All: a base to list before PackageImporter. It routes private methods to a subclass's hooks.

    A hook that is named around_* gets torch's own method, and then that method's arguments.
    """

    def record_of(self: Any, package: str, resource: str) -> str:
        return self._zipfile_path(package, resource)

    def mangled(self: Any, name: str) -> str:
        return self._mangler.mangle(name)

    def _do_find_and_load(self: Any, name: str) -> Any:
        return self.around_import(super()._do_find_and_load, name)  # type: ignore[misc]

    def _load_module(self: Any, name: str, parent: str) -> Any:
        return self.around_load(super()._load_module, name, parent)  # type: ignore[misc]

    def _make_module(self: Any, *arguments: Any) -> Any:
        return self.around_make(super()._make_module, *arguments)  # type: ignore[misc]

    def _install_on_parent(self: Any, parent: str, name: str, module: ModuleType) -> None:
        self.before_running(module)  # the only call between creating a module and running it
        super()._install_on_parent(parent, name, module)  # type: ignore[misc]
