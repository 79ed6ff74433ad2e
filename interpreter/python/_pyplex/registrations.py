"""Imports the modules that register what a saved model refers to: operators and container types.

A file names them but does not import them. In a plain Python, the user would have done so first.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import torch_compat
from .errors import PackageError

_OPTION = 'with --import, "imports" in its configuration, or LoadOptions::imports'

# Where a library's operators come from, other than the module that has their namespace's name.
_LIBRARIES = {
    "image": ["torchvision.io"],
    "torchao": ["torchao.ops", "torchao.quantization"],
    "fbgemm": ["fbgemm_gpu"],
    "quantized_decomposed": ["torchao.quantization.pt2e"],
}


def import_named(file: str, name: str) -> None:
    """Imports a module, or loads a library of operators, that the user has named."""
    try:
        if "/" in name or name.endswith(".so"):
            importlib.import_module("torch").ops.load_library(name)
        else:
            importlib.import_module(name)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise PackageError(f"cannot import '{name}' for {file}: {error}") from error


def import_operators(operators: Iterable[tuple[str, str]]) -> list[str]:
    """Takes each as its namespace and its name. Returns a description of each that is missing."""
    missing = []
    for namespace, name in sorted(set(operators)):
        modules = [
            *torch_compat.OPERATOR_MODULES.get(namespace, ()),
            *_LIBRARIES.get(namespace, ()),
            namespace.strip("_").removesuffix("_C"),
        ]
        fault = _import_until(lambda: _has_operator(namespace, name), modules)  # noqa: B023
        if fault is not None:
            missing.append(f"the operator {namespace}::{name}{fault}")
    return missing


def operators_in_script(code: bytes) -> Iterator[tuple[str, str]]:
    """TorchScript's own namespaces are left out: torch.ops does not list all of their operators."""
    for found in re.finditer(
        rb"(?<![\w.])ops\.(\w+)\.(\w+)\(|\.torch\.classes\.(\w+)\.(\w+)", code
    ):
        namespace, name = (part.decode() for part in found.groups() if part)
        if namespace not in ("aten", "prim"):
            yield namespace, name


def operators_in_python(code: bytes) -> Iterator[tuple[str, str]]:
    """For Python's source, a pickled FX graph, or the JSON of an export."""
    for namespace, name in re.findall(rb"\btorch\.ops\.(\w+)\.(\w+)", code):
        yield namespace.decode(), name.decode()


def operators_in_compiled(listed: bytes) -> Iterator[tuple[str, str]]:
    """For the JSON beside what AOTInductor compiled."""
    for namespace, name in re.findall(rb'"target":\s*"(\w+)::(\w+)', listed):
        yield namespace.decode(), name.decode()


def import_containers(specs: Iterable[str]) -> list[str]:
    """Takes pytree specs as JSON. Returns a description of each type that is missing."""
    missing = []
    for name in sorted({name for spec in specs for name in _types_in(json.loads(spec)[1])}):
        parts = name.split(".")
        modules = [".".join(parts[:end]) for end in range(1, len(parts))]
        fault = _import_until(lambda: name in torch_compat.pytree_types, modules)  # noqa: B023
        if fault is not None:
            missing.append(f"the container type {name}{fault}")
    return missing


@contextlib.contextmanager
def blaming(file: str, missing: list[str]) -> Iterator[None]:
    """If the load fails while something is missing, the error says what, and how to import it."""
    try:
        yield
    except Exception as error:
        if not missing or isinstance(error, PackageError):
            raise
        raise PackageError(
            f"{file} needs {' and '.join(missing)}, which nothing has registered. "
            f"Name the module or the library that does {_OPTION}"
        ) from error


def _types_in(node: dict[str, Any]) -> Iterator[str]:
    if node["type"] == "collections.namedtuple":
        yield node["context"]
    elif node["type"]:
        yield node["type"]
    for child in node["children_spec"]:
        yield from _types_in(child)


def _has_operator(namespace: str, name: str) -> bool:
    """Or a C++ class, which libraries register in the same way."""
    import torch

    with contextlib.suppress(AttributeError, RuntimeError):
        return getattr(getattr(torch.ops, namespace), name) is not None
    with contextlib.suppress(AttributeError, RuntimeError):
        return getattr(getattr(torch.classes, namespace), name) is not None
    return False


def _import_until(is_there: Callable[[], bool], modules: list[str]) -> str | None:
    """None once it is there. Otherwise why an installed module did not import, or else empty."""
    fault = ""
    for module in modules:
        if is_there():
            return None
        try:
            importlib.import_module(module)
        except Exception as error:
            absent = error.name if isinstance(error, ModuleNotFoundError) else None
            if not f"{module}.".startswith(f"{absent}."):
                fault = f" (importing {module} failed: {error})"
    return None if is_there() else fault
