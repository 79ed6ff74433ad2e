"""Looks for a package's extern modules. It imports none: the file chooses their names."""

from __future__ import annotations

import sys
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec


def look_for(name: bytes) -> str:
    """Returns "installed", "missing" or "unknown"."""
    parts = name.decode(errors="replace").split(".")
    if ".".join(parts) in sys.modules:
        return "installed"
    spec = _find(parts[0], None)
    if spec is None:
        return "missing"
    stand_ins = []
    try:
        for depth in range(2, len(parts) + 1):
            folders = spec.submodule_search_locations
            if folders is not None and spec.name not in sys.modules:
                # To find a namespace package, importlib reads the __path__ of its parent.
                stand_ins.append(spec.name)
                sys.modules[spec.name] = types.ModuleType(spec.name)
                sys.modules[spec.name].__path__ = list(folders)
            child = None if folders is None else _find(".".join(parts[:depth]), list(folders))
            if child is None:
                # Code can make submodules that have no file, as torch does with torch._C._nn.
                has_code = spec.origin is not None
                return "unknown" if has_code else "missing"
            spec = child
    finally:
        for stand_in in stand_ins:
            del sys.modules[stand_in]
    return "installed"


def _find(name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    if not all(name.split(".")) or "\0" in name:
        return None
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, folders)):
            return spec
    return None
