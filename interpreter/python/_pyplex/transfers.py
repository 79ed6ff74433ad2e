"""Moves a placed model's inputs to its device, and its outputs back to the CPU."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .convert import objects

Move = Callable[[torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Transfer:
    device: torch.device
    dtype: torch.dtype | None  # what the weights were converted to
    saved_dtype: torch.dtype | None  # what most of them were before

    def to_model(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def to_caller(self, tensor: torch.Tensor) -> torch.Tensor:
        """A model with narrower weights may always have returned float32, so that stays."""
        was_converted = tensor.dtype == self.dtype != torch.float32
        return tensor.to("cpu", self.saved_dtype if was_converted else None)

    def on_device(self) -> contextlib.AbstractContextManager[Any]:
        """Makes it the current one, which is where a model's own .cuda() goes."""
        if self.device.type == "cuda":
            return torch.cuda.device(self.device)
        return contextlib.nullcontext()


class Transferring:
    """Stands for a replica, or for a method of one. `__wrapped__` is the real thing."""

    __wrapped__: Any
    __transfer__: Transfer

    def __init__(self, target: Any, transfer: Transfer) -> None:
        vars(self).update(__wrapped__=target, __transfer__=transfer)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return Transferring(found, self.__transfer__) if callable(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        transfer = self.__transfer__
        with transfer.on_device():
            args, kwargs = _moved((args, kwargs), transfer.to_model)
            result = self.__wrapped__(*args, **kwargs)
        if isinstance(result, Iterator):
            return _Items(result, transfer)
        return _moved(result, transfer.to_caller)


@dataclasses.dataclass(frozen=True)
class _Items:
    """A stream's. The device is current only during a step, since other calls run in between."""

    source: Iterator[Any]
    transfer: Transfer

    def __iter__(self) -> _Items:
        return self

    def __next__(self) -> Any:
        with self.transfer.on_device():
            return _moved(next(self.source), self.transfer.to_caller)

    def close(self) -> None:
        if hasattr(self.source, "close"):
            with self.transfer.on_device():
                self.source.close()


def _moved(value: Any, move: Move) -> Any:
    """A container in which a tensor has moved takes the plain form in which it crosses to C++."""
    if isinstance(value, torch.Tensor):
        return move(value)
    is_dataclass = hasattr(type(value), "__dataclass_fields__")
    if not is_dataclass and not isinstance(value, list | tuple | Mapping):
        return value
    parts: Any
    form, parts = objects.simplify(value)
    named = dict(parts) if form == "fields" or isinstance(parts, dict) else None
    before = parts if named is None else named.values()
    after = [_moved(item, move) for item in before]
    if all(map(operator.is_, before, after)):
        return value
    if named is None:
        return type(parts)(after)
    pairs = zip(named, after, strict=True)
    return objects.named_tuple(sum(pairs, ())) if form == "fields" else dict(pairs)
