"""Moves a replica's tensors onto shared memory, for runtime/replicas/shared_weights.cpp.

This module does not import torch, so a model without it never does.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any

from . import storages, torch_compat
from .archives import Archive, Extent, Index
from .reachable import reachable


class Groups:
    """A replica's storages, in groups that are each shared whole or not at all.

    Parameters are apart from the rest, so that a scratch tensor cannot stop their sharing.
    """

    def __init__(self, replica: object) -> None:
        # For each group, the tensors that view each storage.
        self._groups: dict[str, list[list[Any]]] = defaultdict(list)
        torch = sys.modules.get("torch")
        if torch is None:
            return
        found = list(reachable(replica))
        modules = [item for item in found if issubclass(type(item), torch.nn.Module)]
        weights = {
            "parameters": [t for module in modules for t in module.parameters(recurse=False)],
            "buffers": [t for module in modules for t in module.buffers(recurse=False)],
            "others": [item for item in found if issubclass(type(item), torch.Tensor)],
        }
        # An array over a tensor's memory would stay behind, and no longer see what is written.
        array_type = getattr(sys.modules.get("numpy"), "ndarray", ())
        arrays = [_extent_of(item) for item in found if issubclass(type(item), array_type)]
        views: dict[tuple[int, int], list[Any]] = {}
        for name, tensors in weights.items():
            # A view keeps the tensor that it was made from, which would keep the old storage.
            bases = [base for base in map(torch_compat.view_base, tensors) if base is not None]
            for tensor in filter(_can_share, tensors + bases):
                storage = storages.storage_of(tensor)
                key = storage.data_ptr(), storage.nbytes()
                if any(start < sum(key) and key[0] < end for start, end in arrays):
                    continue
                if key not in views:
                    views[key] = []
                    self._groups[name].append(views[key])
                views[key].append(tensor)

    def names(self) -> list[str]:
        return list(self._groups)

    def bytes(self, name: str) -> list[Any]:
        """Each storage of a group, as a tensor of bytes."""
        import torch

        return [
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storages.storage_of(views[0]))
            for views in self._groups[name]
        ]

    def adopt(self, name: str, fd: int, alignment: int, owner: object) -> None:
        """The file holds the group's storages in order, each at a multiple of `alignment`."""
        import ctypes

        import torch

        view, offset = Archive(Index(b"", name, {}), fd, owner).map(), 0
        for views in self._groups.pop(name):
            size = storages.storage_of(views[0]).nbytes()
            shared = storages.storage_of(storages.tensor_over(view, Extent(offset, size)))
            offset += -(-size // alignment) * alignment
            for tensor in views:
                with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                    tensor.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
        # The heap would keep the replica's own copy in memory, for later use.
        ctypes.CDLL(None).malloc_trim(0)


def _extent_of(array: Any) -> tuple[int, int]:
    """The addresses of its first byte, and of one in its last element."""
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    return start + sum(min(s, 0) for s in spans), start + sum(max(s, 0) for s in spans) + 1


def _can_share(tensor: Any) -> bool:
    return storages.is_plain(tensor) and tensor.device.type == "cpu" and tensor.grad_fn is None
