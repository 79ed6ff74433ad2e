"""Reduces the objects that the bridge does not know to those that it does."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Mapping
from typing import Any

from ..errors import ConversionError
from .dtypes import DLPACK_TYPES

# One of these, for NodeWriter::writeOther:
#   ("tensor", Exported)
#   ("fields", [(name, value), ...])       a named tuple
#   ("container", a list, tuple or dict)
#   ("value", anything else)
Simplified = tuple[str, object]


def simplify(value: Any) -> Simplified:
    # An object cannot be of a library that has not been imported.
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and isinstance(value, torch.Tensor):
        from . import tensors

        return "tensor", tensors.export(value)
    if numpy is not None and isinstance(value, numpy.ndarray):
        return _simplify_array(numpy, value)
    if numpy is not None and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return "value", float(value) if value.dtype.kind == "f" else value.item()
    if isinstance(value, tuple):
        # __match_args__ names the fields of a structure sequence, such as what torch.max returns.
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        if names and len(names) == len(value):
            return "fields", list(zip(names, value, strict=True))
        return "container", tuple(value)
    if isinstance(value, list):
        return "container", list(value)
    if isinstance(value, Mapping):
        return "container", dict(value.items())
    if isinstance(value, bytearray | memoryview):
        return "value", bytes(value)
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return "container", {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    raise ConversionError(
        f"a {type(value).__module__}.{type(value).__qualname__} cannot cross to C++. These can: "
        "None, bool, int, float, str, bytes, list, tuple, dict, dataclass, tensor and numpy array"
    )


def _simplify_array(numpy: Any, array: Any) -> Simplified:
    if hasattr(array, "filled"):
        raise ConversionError("a masked array cannot cross to C++: call filled()")
    if array.dtype.kind in "OSUT":
        return "value", array.tolist()
    if array.dtype.name not in DLPACK_TYPES:
        raise ConversionError(f"a numpy array of {array.dtype} cannot cross to C++")
    code, bits = DLPACK_TYPES[array.dtype.name]
    array = numpy.asarray(array)
    usable = array.flags.writeable and array.flags.aligned and array.dtype.isnative
    if not usable or any(step < 0 or step % array.itemsize for step in array.strides):
        array = numpy.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    if bits <= 64:
        array = array.view(f"int{bits}")
    return "tensor", (array.__dlpack__(), code, bits)


def named_tuple(names_and_values: tuple[Any, ...]) -> object:
    return _named_tuple_type(names_and_values[::2])(*names_and_values[1::2])


@functools.lru_cache(maxsize=256)
def _named_tuple_type(names: tuple[str, ...]) -> Any:
    try:
        return collections.namedtuple("NamedTuple", names)
    except ValueError as error:
        raise ConversionError(f"a named tuple cannot have these fields: {error}") from None
