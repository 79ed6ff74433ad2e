"""Torch's storages over a mapping, in the same way for every version of torch."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .archives import Place


def tensor_over(view: memoryview, place: Place) -> torch.Tensor:
    """A tensor of bytes whose storage is that part of `view`, and keeps `view` alive."""
    if place.size == 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(view, dtype=torch.uint8, count=place.size, offset=place.offset)


def fill_context(context: Any, view: memoryview, places: Mapping[str, Place]) -> None:
    """Torch's unpicklers look in their storage context before they copy a storage from a file."""
    for key, place in places.items():
        context.add_storage(key, tensor_over(view, place))


def storage_of(tensor: torch.Tensor) -> Any:
    """Its UntypedStorage."""
    if hasattr(tensor, "untyped_storage"):
        return tensor.untyped_storage()
    return untyped(tensor.storage())


def untyped(storage: Any) -> Any:
    if not isinstance(storage, torch.storage.TypedStorage):
        return storage
    return storage._untyped_storage if hasattr(storage, "_untyped_storage") else storage._storage


def typed(storage: Any, dtype: torch.dtype) -> Any:
    """The wrapper that torch's functions for rebuilding tensors expect."""
    if hasattr(torch.storage, "_warn_typed_storage_removal"):
        return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype)


def bytes_of(storage: Any) -> memoryview:
    """A view of an untyped CPU storage, valid only while the storage is alive."""
    if storage.nbytes() == 0:
        return memoryview(b"")
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())).cast("B")


def hide_torchs_own_warning() -> None:
    """Torch's pickles are built on TypedStorage, and torch warns when it uses that class itself.

    The filter matches only that warning from torch's modules. It stays, because catch_warnings
    would undo the filters that the model's modules, or other threads, add meanwhile.
    """
    warnings.filterwarnings("ignore", "TypedStorage is deprecated", UserWarning, r"torch(\.|$)")
