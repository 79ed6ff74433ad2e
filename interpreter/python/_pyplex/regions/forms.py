"""Splits arguments or a result into tensors and a "form": all the rest, as JSON values.

A form is one of ["tensor", index], ["value", constant], ["tuple" or "list", [forms]],
["dict", [[key, form]]], and, in a result only, ["object", class name, contents, attributes].
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import torch_compat
from .labels import class_label

Form = list[Any]
Builder = Callable[[Sequence[Any]], Any]
TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)
_CONSTANT_TYPES = (type(None), bool, int, float, str)


class UnsupportedValue(Exception):
    """Its text is the name of the value's type."""


def flatten(value: Any, tensors: list[Any], *, objects: bool = False) -> Form:
    """Appends each tensor that is not yet in `tensors`. Raises UnsupportedValue."""

    def pairs(items: Mapping[Any, Any]) -> Form:
        if not all(type(key) in _CONSTANT_TYPES for key in items):
            raise UnsupportedValue("dict whose keys are objects")
        return ["dict", [[key, form_of(item)] for key, item in items.items()]]

    def form_of(item: Any) -> Form:
        kind = type(item)
        if isinstance(item, torch.Tensor):
            if not any(item is each for each in tensors):
                tensors.append(item)
            return ["tensor", next(i for i, each in enumerate(tensors) if each is item)]
        if kind in _CONSTANT_TYPES:
            return ["value", item]
        if kind in (tuple, list):
            return [kind.__name__, [form_of(each) for each in item]]
        if kind is dict:
            return pairs(item)
        is_record = dataclasses.is_dataclass(kind) and hasattr(item, "__dict__")
        if objects and (is_record or kind is OrderedDict or hasattr(kind, "_fields")):
            base = next((each for each in (tuple, dict) if isinstance(item, each)), None)
            contents = form_of(base and base(item))
            return ["object", class_label(kind), contents, pairs(getattr(item, "__dict__", {}))]
        raise UnsupportedValue(kind.__name__)

    return form_of(value)


def builder(form: Form, classes: Mapping[str, type]) -> Builder:
    """A function from tensors to a new value of this form. Raises UnsupportedValue."""
    kind, content = form[:2]
    if kind == "tensor":
        return lambda tensors: tensors[content]
    if kind == "value":
        return lambda tensors: content
    if kind == "dict":
        named = [(key, builder(item, classes)) for key, item in content]
        return lambda tensors: {key: build(tensors) for key, build in named}
    if kind == "object":
        found = {class_label(OrderedDict): OrderedDict, **classes}.get(content)
        if found is None:
            raise UnsupportedValue(content)
        contents, attributes = (builder(part, classes) for part in form[2:])
        return lambda tensors: _make_object(found, contents(tensors), attributes(tensors))
    parts = [builder(item, classes) for item in content]
    container = tuple if kind == "tuple" else list
    return lambda tensors: container([build(tensors) for build in parts])


def _make_object(kind: Any, contents: Any, attributes: dict[str, Any]) -> Any:
    """Runs none of the class's code, since the graph has done what its __post_init__ does."""
    if issubclass(kind, tuple):
        result = tuple.__new__(kind, contents)
    elif issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        result = base.__new__(kind)
        for key, item in contents.items():
            base.__setitem__(result, key, item)
    else:
        result = object.__new__(kind)
    if attributes:
        vars(result).update(attributes)
    return result


def flatten_call(module: Any, args: Any, kwargs: Any) -> tuple[Form, list[Any]]:
    """The same whether an argument is passed by position or by name. Raises UnsupportedValue."""
    call = args, kwargs
    # A hook sees how each argument was passed.
    if not torch_compat.has_forward_hooks(module):
        with contextlib.suppress(TypeError, ValueError):
            call = (), dict(inspect.signature(module.forward).bind(*args, **kwargs).arguments)
    tensors: list[Any] = []
    return flatten(call, tensors), tensors


def is_plain(tensor: Any) -> bool:
    """Whether a graph can take it. None takes a subclass, or a sparse or quantised tensor."""
    return type(tensor) in TENSOR_TYPES and torch_compat.is_plain_tensor(tensor)


def tensor_type(tensor: Any) -> str:
    """All that a graph depends on, apart from sizes, strides and elements."""
    if not is_plain(tensor):
        return "special tensor"
    return f"{tensor.dim()}-D {tensor.dtype} on {tensor.device}"
