"""Torch's storages over a mapping. Importing this module does not import torch."""

from __future__ import annotations

import warnings
from typing import Any

from . import torch_compat
from .archives import Extent


def tensor_over(view: memoryview, extent: Extent) -> Any:
    """A tensor of bytes whose storage is that part of `view`, and keeps `view` alive."""
    import torch

    if extent.size == 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(view, dtype=torch.uint8, count=extent.size, offset=extent.offset)


def storage_of(tensor: Any) -> Any:
    """The tensor's UntypedStorage."""
    if hasattr(tensor, "untyped_storage"):
        return tensor.untyped_storage()
    return torch_compat.untyped_storage(tensor.storage())


def is_plain(tensor: Any) -> bool:
    """Whether it is nothing more than a view of a storage that has some bytes."""
    import torch

    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
    )


def bytes_of(storage: Any) -> memoryview:
    """A view of an untyped CPU storage, valid only while the storage is alive."""
    import ctypes

    if storage.nbytes() == 0:
        return memoryview(b"")
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())).cast("B")


def hide_typed_storage_warning() -> None:
    """Torch's pickles are built on TypedStorage, and torch warns when it uses that class itself.

    The filter matches only that warning from torch's modules. It is permanent, because
    catch_warnings would undo the filters that the model's modules, or other threads, add meanwhile.
    """
    warnings.filterwarnings("ignore", "TypedStorage is deprecated", UserWarning, r"torch(\.|$)")
