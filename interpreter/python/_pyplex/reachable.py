"""Finds what a model refers to. This module does not import torch."""

from __future__ import annotations

import gc
import logging
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .script_modules import PREFIX

# A set's order differs between interpreters. A logger or a frame leads to the whole interpreter.
_DEAD_ENDS = (str, bytes, int, float, set, frozenset, logging.Logger, FrameType)


def reachable(model: object) -> Iterator[Any]:
    """Each object once, in the same order in every replica.

    It follows attributes, items and closures, and the globals and classes of a model.py. It stays
    out of libraries' globals and classes.
    """
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    seen, pending = {id(model): model}, [model]
    while pending:
        item = pending.pop()
        yield item
        for part in () if issubclass(type(item), tensor) else _parts_of(item):
            if id(part) not in seen and not issubclass(type(part), _DEAD_ENDS):
                seen[id(part)] = part
                pending.append(part)


def _parts_of(item: Any) -> Iterable[Any]:
    kind = type(item)
    if issubclass(kind, ModuleType):
        return _own_values(vars(item), "__name__")
    if issubclass(kind, type):
        return _own_values(vars(item), "__module__")
    if kind is FunctionType:
        own = _own_values(item.__globals__, "__name__")
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item), *own]
    return gc.get_referents(item)


def _own_values(names: Any, key: str) -> list[Any]:
    """The values in a namespace whose `key` names a module of a model.py."""
    if not PREFIX.match(str(names.get(key))):
        return []
    return [
        value
        for name, value in list(names.items())
        if name == "__call__" or not name.startswith("__")
    ]
