"""Reads the Python state on which a region's graph depends.

Export bakes in every attribute, global and branch that it meets. So `pyplex optimize` notes which
code a region runs and which names that code uses: its Trace. Starting from the module, and going
only where the trace leads, State finds each value that the code could have read. It describes each
as a "fact", which is text, and so can be compared with what the file recorded in another process.
It also lists what to watch, so that later calls need only check that nothing has changed since.

A tensor's elements are no part of this. The graph takes each weight as an input.

Files record facts, so a change to how one is named or described needs a new format version.
"""

from __future__ import annotations

import contextvars
import dis
import enum
import functools
import importlib.util
import logging
import os
import pathlib
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .. import torch_compat
from .forms import is_plain, tensor_type
from .labels import class_label, code_digest, demangle, digest, is_library

_MAX_FACTS = 200_000
_MAX_ARRAY_BYTES = 1 << 16
# Starts the path of what lies inside an imported module. Which submodules exist depends on what
# else the process has imported, so such a fact counts only if both sides have it.
_OPTIONAL = "~"
# Where transformers notes the folder that a model came from, which differs from load to load.
# These are facts only if the region's code names them.
_ORIGIN = frozenset(("_name_or_path", "name_or_path", "_commit_hash"))
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_IMMUTABLE = (enum.Enum, re.Pattern, pathlib.PurePath, torch.dtype, torch.device, torch.layout)
_IMMUTABLE += (torch.memory_format, torch.finfo, torch.iinfo)  # type: ignore[assignment]
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_TRANSPARENT = (object, *_CONTAINERS, OrderedDict, defaultdict, types.SimpleNamespace)
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(id)): ("__wrapped__",),
}


class Trace(NamedTuple):
    code: frozenset[str]  # digests of the functions that ran, apart from libraries'
    names: frozenset[str]  # every name that those use
    attributes: frozenset[str]  # those that were read from any nn.Module
    variables: frozenset[str]  # of the environment


class Unwatchable(Exception):
    """The region may depend on something whose changes we cannot see."""


class Watches:
    """What interpreter/snapshot.cpp checks. This keeps every watched object alive."""

    NOTHING = object()  # any value in `dicts`, an absent key in `lookups`, an empty cell

    def __init__(self) -> None:
        self.dicts: list[tuple[Any, list[tuple[Any, Any]]]] = []
        self.lookups: list[tuple[dict[str, Any], str, Any]] = []
        self.instances: list[tuple[object, type, dict[str, Any]]] = []
        self.lists: list[tuple[list[Any], tuple[Any, ...]]] = []
        self.cells: list[tuple[types.CellType, Any]] = []
        self.classes: list[type] = []
        self.tensors: list[Any] = []
        self.probes: list[Callable[[], bool]] = []


class State:
    """If it meets something unwatchable, it stops there and sets `problem`."""

    def __init__(self, module: torch.nn.Module, trace: Trace) -> None:
        self.facts: dict[str, str] = {}
        self.tensors: dict[str, Any] = {}
        self.classes: dict[str, type] = {}
        self.code: set[str] = set()  # the part of trace.code that it reached
        self.watches = Watches()
        self.problem = ""
        self._trace = trace
        self._paths: dict[int, tuple[str, object]] = {}
        self._looked_up: set[tuple[int, str]] = set()
        # Breadth first, so that a value gets its shortest path, and the stack stays shallow.
        self._pending: deque[tuple[str, Any]] = deque([("self", module)])
        self._later: deque[tuple[str, Any]] = deque()
        for name in sorted(trace.variables):
            self._follow_probe(f"os.environ[{name!r}]", functools.partial(os.environ.get, name))
        try:
            while self._pending or self._later:
                self._visit(*(self._pending or self._later).popleft())
        except Unwatchable as error:
            self.problem = str(error)

    def includes(self, value: object) -> bool:
        return id(value) in self._paths

    def difference(self, facts: dict[str, str]) -> str:
        """Says how this state differs from recorded facts, or returns an empty string."""
        for path, now in self.facts.items():
            if facts.get(path, now if path.startswith(_OPTIONAL) else None) != now:
                return f"{path.lstrip(_OPTIONAL)} is {now}, and was {facts.get(path, 'absent')}"
        gone = (path for path in facts if path not in self.facts and path[0] != _OPTIONAL)
        return self.problem or next((f"{path} is gone" for path in gone), "")

    def _follow(self, path: str, value: Any) -> None:
        (self._later if path.startswith(_OPTIONAL) else self._pending).append((path, value))

    def _follow_probe(self, path: str, read: Callable[[], Any]) -> None:
        value = read()
        if type(value) in (str, bytes):
            self.watches.probes.append(lambda: read() == value)
        else:
            self.watches.probes.append(lambda: read() is value)
        self._follow(path, value)

    def _visit(self, path: str, value: Any) -> None:
        if len(self.facts) > _MAX_FACTS:
            raise Unwatchable(f"it depends on more than {_MAX_FACTS:,} values")
        kind = type(value)
        if kind in _CONSTANTS or issubclass(kind, _IMMUTABLE) or _is_numpy(kind, "generic"):
            text = demangle(repr(value))
            self.facts[path] = text if len(text) <= 80 else f"{text[:40]}... ({digest(text)})"
        elif id(value) in self._paths:
            first = self._paths[id(value)][0]
            self.facts[path] = (
                self.facts[first] if first[0] == _OPTIONAL else f"the same as {first}"
            )
        else:
            # Whether equal tuples are one object is an accident.
            if kind is not tuple:
                self._paths[id(value)] = path, value
            self.facts[path] = self._describe(path, value)

    def _describe(self, path: str, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            return self._tensor(path, value)
        if issubclass(kind, torch.nn.Module):
            return self._module(path, value)
        if issubclass(kind, type):
            return self._class(path, value, not is_library(value.__module__))
        if kind is types.FunctionType:
            return self._function(path, value)
        if issubclass(kind, types.ModuleType):
            return self._imported_module(value)
        if kind in _WRAPPERS:
            for name in _WRAPPERS[kind]:
                self._follow(f"{path}.{name}", getattr(value, name))
            return kind.__name__
        if kind is weakref.ReferenceType:
            self._follow_probe(f"{path}()", value)
            return "a weak reference"
        if kind is contextvars.ContextVar:
            self._follow_probe(f"{path}.get()", functools.partial(value.get, None))
            return kind.__name__
        if _is_numpy(kind, "ndarray") and value.nbytes <= _MAX_ARRAY_BYTES:
            self._follow_probe(f"{path}.tobytes()", value.tobytes)
            return f"{value.dtype} array of {value.shape}"
        if kind is types.BuiltinFunctionType or torch_compat.is_operator(value):
            owner = getattr(value, "__self__", None)
            if isinstance(owner, _CONTAINERS):
                self._follow(f"{path}.__self__", owner)
            return f"{value.__module__}.{value.__name__}"
        return self._object(path, value)

    def _tensor(self, path: str, tensor: Any) -> str:
        if not is_plain(tensor):
            raise Unwatchable(f"{path} is a sparse, quantised or otherwise special tensor")
        self.tensors[path] = tensor
        self.watches.tensors.append(tensor)
        for name in sorted(self._trace.names.intersection(vars(tensor))):
            self._look_up(f"{path}.{name}", vars(tensor), name)
        needs_gradient = "requires_grad" in self._trace.names and tensor.requires_grad
        layout = f"of size {list(tensor.shape)} and strides {list(tensor.stride())}"
        return f"{tensor_type(tensor)} {layout}{' that requires gradients' * needs_gradient}"

    def _module(self, path: str, module: Any) -> str:
        read = self._trace.attributes
        attributes = vars(module)
        self.watches.instances.append((module, type(module), attributes))
        watched = read.union(torch_compat.MODULE_TABLES) - {torch_compat.COMPILED_CALL}
        self._watch_dict(attributes, None if "__dict__" in read else watched)
        for table in torch_compat.MODULE_TABLES:
            self._watch_dict(attributes[table], None if table in read else read)
            # A whole table is read in order, as Sequential reads its layers.
            if table in read and attributes[table]:
                self._follow(f"{path}.{table}", " ".join(attributes[table]))
                self._watch_order(attributes[table])
            for name, value in attributes[table].items():
                if table in read or name in read:
                    self._follow(f"{path}.{name}", value)
        for name in sorted(attributes if "__dict__" in read else read.intersection(attributes)):
            if name not in torch_compat.MODULE_TABLES and name != torch_compat.COMPILED_CALL:
                self._follow(f"{path}.{name}", attributes[name])
        if id(type(module)) not in self._paths:
            self._paths[id(type(module))] = f"type({path})", type(module)
            self.facts[f"type({path})"] = self._class(f"type({path})", type(module), True)
        return class_label(type(module))

    def _class(self, path: str, kind: type, look_inside: bool) -> str:
        self.classes[class_label(kind)] = kind
        if not look_inside:
            return class_label(kind)
        self.watches.classes.append(kind)
        members = [item for base in kind.__mro__[:-1] for item in vars(base).items()]
        # Python calls special methods without naming them.
        wanted = {name for name, member in members if self._has_run(member)}
        wanted.update(n for n in self._trace.names | self._trace.attributes if n[:2] != "__")
        if issubclass(kind, torch.nn.Module):
            wanted.discard("__init__")  # importing torch's compiler replaces Module's
        hidden: dict[str, int] = {}
        for name, member in members:
            if name in wanted and not isinstance(member, _SLOT_TYPES):
                hidden[name] = hidden.get(name, -1) + 1
                self._follow(f"{path}{'.super()' * hidden[name]}.{name}", member)
        return class_label(kind)

    def _has_run(self, member: Any) -> bool:
        if type(member) in _WRAPPERS:
            return self._has_run(getattr(member, _WRAPPERS[type(member)][0]))
        return type(member) is types.FunctionType and (
            code_digest(member.__code__) in self._trace.code
            or self._has_run(vars(member).get("__wrapped__"))
        )

    def _function(self, path: str, function: Any) -> str:
        own_digest = code_digest(function.__code__)
        if "__wrapped__" in vars(function):
            self._follow(f"{path}.__wrapped__", function.__wrapped__)
        if own_digest in self._trace.code:
            scope = function.__globals__
            # The globals of generated code have no name.
            prefix = demangle(scope["__name__"]) if "__name__" in scope else path
            for code in _with_nested(function.__code__):
                self.code.add(code_digest(code))
                for name in _globals_read_by(code):
                    self._look_up(f"{prefix}:{name}", scope, name)
                for module in _imported_by(code, scope):
                    self._imported_module(module)
            for name in sorted(self._trace.names.intersection(vars(function)) - {"__wrapped__"}):
                self._look_up(f"{path}.{name}", vars(function), name)
            self._follow(f"{path}.__defaults__", function.__defaults__)
            self._follow(f"{path}.__kwdefaults__", function.__kwdefaults__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            contents = _reader(cell, "cell_contents")()
            # A library's decorator keeps the model's function in a cell.
            is_read = own_digest in self._trace.code or self._has_run(contents)
            if is_read and name != "__class__":
                self.watches.cells.append((cell, contents))
                self._follow(f"{path}:{name}", contents)
        return f"the function {function.__name__} ({own_digest})"

    def _imported_module(self, module: types.ModuleType) -> str:
        name = demangle(module.__name__)
        if name.partition(".")[0] not in sys.stdlib_module_names:
            for attribute in sorted(self._trace.names.intersection(vars(module))):
                value = vars(module)[attribute]
                is_state = not is_library(module.__name__) and attribute[:2] != "__"
                if is_state or isinstance(value, _LIBRARY_MEMBERS):
                    self._look_up(f"{_OPTIONAL}{name}.{attribute}", vars(module), attribute)
        return f"the module {name}"

    def _look_up(self, path: str, scope: dict[str, Any], name: str) -> None:
        if (id(scope), name) not in self._looked_up:
            self._looked_up.add((id(scope), name))
            self.watches.lookups.append((scope, name, scope.get(name, Watches.NOTHING)))
            if name in scope:
                self._follow(path, scope[name])

    def _object(self, path: str, value: Any) -> str:
        kind = type(value)
        label = class_label(kind)
        if isinstance(value, logging.Logger) or value is os.environ or _is_stateless(kind):
            return label
        if any(_has_native_state(base) for base in kind.__mro__):
            raise Unwatchable(f"it uses {path.lstrip(_OPTIONAL)}, a {label}")
        if not is_library(kind.__module__):
            self._follow(f"type({path})" if path[0] != _OPTIONAL else f"{path}.__class__", kind)
        if kind.__dictoffset__ and kind is not OrderedDict:
            attributes = object.__getattribute__(value, "__dict__")
            self.watches.instances.append((value, kind, attributes))
            self._watch_dict(attributes, None)
            unread = _ORIGIN if _ORIGIN.isdisjoint(self._trace.names) else ()
            for name in sorted(attributes.keys() - unread):
                self._follow(f"{path}.{name}", attributes[name])
        for base in kind.__mro__:
            for name in vars(base) if "__slots__" in vars(base) else ():
                if isinstance(vars(base)[name], types.MemberDescriptorType):
                    self._follow_probe(f"{path}.{name}", _reader(value, name))
        if isinstance(value, _CONTAINERS):
            return f"{label} of {self._container(path, value)}"
        return label

    def _container(self, path: str, value: Any) -> int:
        if isinstance(value, dict):
            self._watch_dict(value, None)
            self._watch_order(value)
            # A hook's key is a serial number.
            keys = () if torch_compat.is_hook_table(path.rpartition(".")[2]) else tuple(value)
            if keys:
                self._follow(f"{path}.keys()", keys if _has_objects(keys) else repr(keys))
            items: Iterable[Any] = dict.values(value)
            if isinstance(value, OrderedDict):
                items = OrderedDict.values(value)
        elif isinstance(value, (set, frozenset)):
            if isinstance(value, set):
                self.watches.probes.append(functools.partial(frozenset(value).__eq__, value))
            items = sorted(value, key=repr)
        else:
            items = before = tuple(value)
            if isinstance(value, list):
                self.watches.lists.append((value, before))
            elif isinstance(value, deque):
                self.watches.probes.append(lambda: _are_identical(before, value))
        items = tuple(items)
        if not _has_objects(items) and items:
            self._follow(f"{path}[:]", repr(items))
        else:
            for index, item in enumerate(items):
                self._follow(f"{path}[{index}]", item)
        return len(items)

    def _watch_dict(self, table: dict[Any, Any], keys: frozenset[str] | None) -> None:
        """Watches the values of `keys`, or of all, and that no key comes or goes."""
        items = [
            (key, value if keys is None or key in keys else Watches.NOTHING)
            for key, value in list(dict.items(table))
        ]
        self.watches.dicts.append((table, items))

    def _watch_order(self, table: dict[Any, Any]) -> None:
        """An OrderedDict can change its order without touching the dict beneath it."""
        if isinstance(table, OrderedDict) and len(table) > 1:
            keys = tuple(table)
            self.watches.probes.append(lambda: _are_identical(keys, table))


# Members of a class that only give access to its instances' own memory.
_SLOT_TYPES = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    type(vars(Trace)["code"]),  # a named tuple's field
)
_LIBRARY_MEMBERS = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)


def _is_numpy(kind: type, base: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get("numpy"), base, ()))


def _is_stateless(kind: type) -> bool:
    """Locks, annotations and the like."""
    modules = ("_thread", "typing", "inspect")
    return (kind.__module__ in modules and kind.__name__ != "_local") or _is_numpy(kind, "ufunc")


def _has_native_state(base: type) -> bool:
    """Whether instances hold more than attributes and items, as those of a C extension do."""
    if base in _TRANSPARENT or base is torch.Size:
        return False
    is_heap_type = base.__flags__ & (1 << 9)
    return not is_heap_type or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)


def _has_objects(items: Iterable[Any]) -> bool:
    return any(type(item) not in _CONSTANTS for item in items)


def _are_identical(before: tuple[Any, ...], now: Any) -> bool:
    return len(before) == len(now) and all(a is b for a, b in zip(before, now, strict=False))


def _reader(owner: object, name: str) -> Callable[[], Any]:
    def read() -> Any:
        try:
            return getattr(owner, name)
        except (AttributeError, ValueError):  # an empty slot or cell
            return Watches.NOTHING

    return read


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


@functools.lru_cache(maxsize=1024)
def _instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    return [(each.opname, each.argval) for each in dis.get_instructions(code)]


def _globals_read_by(code: types.CodeType) -> list[str]:
    return [name for action, name in _instructions(code) if action == "LOAD_GLOBAL"]


def _imported_by(code: types.CodeType, scope: dict[str, Any]) -> Iterator[types.ModuleType]:
    """The modules that import statements inside a function have loaded."""
    modules = getattr(scope.get("__loader__"), "modules", sys.modules)  # a torch.package's own
    steps = [step for step in _instructions(code) if step[0] != "EXTENDED_ARG"]
    for index, (action, name) in enumerate(steps):
        if action == "IMPORT_NAME":
            package = demangle(scope.get("__package__") or "")
            name = importlib.util.resolve_name("." * steps[index - 2][1] + name, package)
            if isinstance(modules.get(name), types.ModuleType):
                yield modules[name]
