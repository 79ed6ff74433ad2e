"""Moves a replica's weights onto memory that all replicas share, for replicas/placement.cpp.

Nothing here depends on the kind of device, except waiting for it and emptying its cache.
"""

from __future__ import annotations

import atexit
import collections
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from . import exported_graphs, storages, torch_compat
from .errors import PackageError
from .formats.compiled_program import CompiledProgram
from .reachable import reachable
from .transfers import Transfer, Transferring


@dataclass
class _Group:
    """The tensors that view one storage as one type."""

    tensors: list[torch.Tensor] = field(default_factory=list)
    is_shared: bool = False

    def whole_storage(self) -> torch.Tensor:
        first = self.tensors[0].detach()
        length = storages.storage_of(first).nbytes() // first.element_size()
        return first.as_strided((length,), (1,), 0)

    def point_at(self, whole: torch.Tensor) -> None:
        # Assigning to `data` keeps each tensor the same object, so every reference to it follows:
        # a tied weight, an RNN's list of its weights, a slot of a TorchScript module.
        for tensor in self.tensors:
            tensor.data = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Placer:
    """Places one replica. Every replica of a model finds the same groups, in the same order."""

    def __init__(self, replica: object, device: str, dtype: str | None, share_buffers: bool):
        self._device = _usable_device(device)
        self._dtype = getattr(torch, dtype) if dtype else None
        roots = [item for item in reachable(replica) if issubclass(type(item), torch.nn.Module)]
        self._modules = list({id(m): m for root in roots for m in root.modules()}.values())
        # Compiled code keeps its own weights, on the device that it was compiled for.
        if not self._modules and (dtype or not isinstance(replica, CompiledProgram)):
            raise PackageError(f"cannot place a {type(replica).__name__}: it holds no nn.Module")

        groups: dict[tuple[int, torch.dtype], _Group] = {}
        self._irregular = []
        self._saved_types: collections.Counter[torch.dtype] = collections.Counter()
        for tensor, is_parameter in _weights_of(self._modules):
            if tensor.is_floating_point():
                self._saved_types[tensor.dtype] += tensor.numel()
            if not _is_plain(tensor):
                self._irregular.append(tensor)
                continue
            key = storages.storage_of(tensor).data_ptr(), tensor.dtype
            group = groups.setdefault(key, _Group())
            group.tensors.append(tensor)
            group.is_shared |= is_parameter or share_buffers
        saved = max(self._saved_types, key=self._saved_types.__getitem__, default=None)
        self._transfer = Transfer(self._device, self._dtype, saved)
        # What an export in this type has left in float32, it has left so for precision.
        if saved == self._dtype and any(hasattr(m, torch_compat.INPUT_SPEC) for m in self._modules):
            self._dtype = None
        self._shared = [group for group in groups.values() if group.is_shared]
        self._private = [group for group in groups.values() if not group.is_shared]
        wholes = [group.whole_storage() for group in self._shared]
        self.layout = " ".join(f"{whole.dtype}[{len(whole)}]" for whole in wholes)

    def cache_release(self) -> object:
        return _CacheRelease()

    def upload(self) -> list[torch.Tensor]:
        """The shared storages, ready for any stream to read."""
        copies = [self._copy(group.whole_storage()) for group in self._shared]
        if self._device.type != "cpu":
            getattr(torch, self._device.type).synchronize(self._device)
        return copies

    def adopt(self, layout: str, shared: list[torch.Tensor]) -> None:
        if layout != self.layout:
            raise PackageError("the model's replicas cannot share weights: each load gives others")
        for group, whole in zip(self._shared, shared, strict=True):
            group.point_at(whole)
        for group in self._private:
            group.point_at(self._copy(group.whole_storage()))
        self._move_irregular()
        for module in self._modules:
            if hasattr(module, torch_compat.INPUT_SPEC):
                exported_graphs.retarget(module, self._device, self._dtype, self._saved_types)
            # cuDNN wants a layer's weights in one block, and else makes one in every call.
            if isinstance(module, torch.nn.RNNBase):
                module.flatten_parameters()

    def transferring(self) -> Callable[[object], object]:
        """Wraps a replica, for Placement::moveInputsAndOutputs."""
        wrap = functools.partial(Transferring, transfer=self._transfer)

        def wrapped(replica: object) -> object:
            own_way = getattr(type(replica), "with_transfers", None)
            return own_way(replica, wrap) if own_way else wrap(replica)

        return wrapped

    def _move_irregular(self) -> None:
        replacements = {}
        for tensor in self._irregular:
            with torch.no_grad():
                moved = tensor.to(self._device, self._type_for(tensor))
            if moved is tensor:
                continue
            if _follows_data(tensor):
                tensor.data = moved
            elif isinstance(tensor, torch.nn.Parameter):
                replacements[id(tensor)] = torch.nn.Parameter(moved, tensor.requires_grad)
            else:
                replacements[id(tensor)] = moved
        for module in self._modules if replacements else ():
            for table in (vars(module), *torch_compat.weight_tables(module)):
                for name, tensor in list(table.items()):
                    if id(tensor) in replacements:
                        table[name] = replacements[id(tensor)]

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device, self._type_for(tensor), copy=True)

    def _type_for(self, tensor: torch.Tensor) -> torch.dtype | None:
        return self._dtype if tensor.is_floating_point() else None


def _usable_device(name: str) -> torch.device:
    try:
        # Allocating finds a missing driver or device, and gives a bare "cuda" its number.
        device = torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise PackageError(f"cannot place a model on '{name}': {reason}") from error
    if device.type == "meta":
        raise PackageError("cannot place a model on 'meta': that device has no memory")
    return device


def _weights_of(modules: list[Any]) -> list[tuple[torch.Tensor, bool]]:
    """Each parameter, buffer and constant of an export once, with whether it is a parameter."""
    exports = [module for module in modules if hasattr(module, torch_compat.INPUT_SPEC)]
    found = {id(t): (t, False) for each in exports for t in exported_graphs.constants_of(each)}
    found |= {id(t): (t, False) for module in modules for t in module.buffers(recurse=False)}
    found |= {id(t): (t, True) for module in modules for t in module.parameters(recurse=False)}
    return list(found.values())


def _follows_data(tensor: torch.Tensor) -> bool:
    """Whether assigning to `data` changes all of it. It misses the tensors inside another."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_wrapper or tensor.is_nested)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is nothing more than a view of a storage that has some bytes."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
    )


def _empty_cache() -> None:
    """Each torch keeps the GPU memory that it frees, and no other interpreter can use that."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


class _CacheRelease:
    def __del__(self) -> None:
        if not sys.is_finalizing():
            _empty_cache()


atexit.register(_empty_cache)
