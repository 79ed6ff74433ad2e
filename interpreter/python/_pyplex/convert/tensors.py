"""The torch tensors that the bridge's fast path leaves to Python."""

from __future__ import annotations

import contextlib

import torch

from ..errors import ConversionError
from ..torch_compat import is_zero_tensor, to_dlpack
from .dtypes import DLPACK_TYPES, Exported

_NAMES = {code: name for name, code in DLPACK_TYPES.items()}
_GPU_DEVICE_TYPES = {2: "CUDA", 10: "ROCm"}


def torch_dtype(code: int, bits: int) -> torch.dtype:
    name = _NAMES[code, bits]
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ConversionError(f"torch {torch.__version__} has no element type {name}")
    return dtype


def prepare_import(device_type: int, index: int) -> None:
    """Tensors cross in the order of the default stream, which is one for the whole process."""
    if device_type not in _GPU_DEVICE_TYPES:
        return
    if not 0 <= index < torch.cuda.device_count():
        raise ConversionError(
            f"a tensor is on {_GPU_DEVICE_TYPES[device_type]} device {index}, and torch "
            f"{torch.__version__} finds {torch.cuda.device_count()} such devices"
        )
    current, default = torch.cuda.current_stream(index), torch.cuda.default_stream(index)
    if current != default:
        current.wait_stream(default)


def hand_to_default_stream(tensor: torch.Tensor) -> None:
    """The host, and other interpreters, use results on the default stream."""
    current = torch.cuda.current_stream(tensor.device)
    default = torch.cuda.default_stream(tensor.device)
    if current != default:
        default.wait_stream(current)
    # Otherwise torch could reuse the memory on the stream that made it, while the host's work
    # on it is still queued. Its cudaMallocAsync allocator refuses memory that is not its own.
    with contextlib.suppress(RuntimeError):
        tensor.record_stream(default)


def export(tensor: torch.Tensor) -> Exported:
    """Export a dense tensor, with a copy only if its memory does not hold its values."""
    name = str(tensor.dtype).removeprefix("torch.")
    _check_dense(tensor, name)
    code, bits = DLPACK_TYPES[name]
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if is_zero_tensor(tensor):
        tensor = tensor.clone()
    if tensor.is_cuda:
        hand_to_default_stream(tensor)
    if bits <= 64:
        tensor = tensor.view(getattr(torch, f"int{bits}"))
    return to_dlpack(tensor), code, bits


def _check_dense(tensor: torch.Tensor, dtype_name: str) -> None:
    if tensor.is_quantized:
        problem = f"a quantised tensor ({dtype_name}) cannot cross to C++: call dequantize()"
    elif tensor.is_nested:
        problem = "a nested tensor cannot cross to C++: call unbind()"
    elif tensor.layout != torch.strided:
        kind = "sparse tensor" if "sparse" in str(tensor.layout) else "tensor"
        problem = f"a {kind} with layout {tensor.layout} cannot cross to C++: call to_dense()"
    elif tensor.is_meta:
        problem = "a tensor on the meta device has no data"
    elif dtype_name not in DLPACK_TYPES:
        problem = f"a tensor of the packed or sub-byte type {dtype_name} cannot cross to C++"
    elif tensor.numel() and not is_zero_tensor(tensor) and not _has_memory(tensor):
        problem = f"a {type(tensor).__name__} has no memory of its own: return a plain tensor"
    else:
        return
    raise ConversionError(problem)


def _has_memory(tensor: torch.Tensor) -> bool:
    try:
        return bool(tensor.data_ptr())
    except RuntimeError:
        return False
