"""Imports a model.py, and the files beside it, apart from those of every other model.

Each model's modules live in a package of their own, so `helpers` is `_pyplex_model_3.helpers`. They
have an __import__ that adds that prefix. Their source comes from the archive, so an edit on disk
reaches only the next load.

Pickle and importlib.import_module do not go through __import__. For them, the plain names are
aliases while the model loads.

This module does not import torch.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .archives import Archive

PREFIX = re.compile(r"_pyplex_model_\d+(\.|$)")


class ScriptModules:
    """One model's modules in one interpreter, and what finds and loads them."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._package = _package_of(archive)
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._is_own: dict[str, bool] = {}
        # The folders that top-level modules come from: the model's, and any below it that the
        # model has put on sys.path.
        self._roots = [archive.folder]
        self._path_before_load: list[str] | None = None

        spec = ModuleSpec(self._package, None, is_package=True)
        spec.submodule_search_locations = self._roots
        sys.modules[self._package] = importlib.util.module_from_spec(spec)
        _open[self._package] = self

    def close(self) -> None:
        del _open[self._package]
        for name in list(sys.modules):
            if name.partition(".")[0] == self._package:
                sys.modules.pop(name, None)
        for path in list(sys.path_importer_cache):
            if self._is_inside(path):
                sys.path_importer_cache.pop(path, None)

    def import_file(self, name: str) -> ModuleType:
        """Imports a file whose name need not suit an import statement, from the folder or below."""
        folder, _, file = name.rpartition("/")
        if folder and (root := os.path.join(self._archive.folder, folder)) not in self._roots:
            self._roots.insert(0, root)
        stem = file.removesuffix(".py").replace(".", "_")
        if (module := sys.modules.get(f"{self._package}.{stem}")) is not None:
            return module
        spec = self._spec(f"{self._package}.{stem}", name)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            self.exec_module(module)
        except BaseException:
            sys.modules.pop(spec.name, None)
            raise
        return module

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Leaves no plain name in sys.modules, and none of the model's folders on sys.path."""
        aliases = _Aliases(self)
        self._path_before_load = list(sys.path)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), aliases)
        try:
            yield
        finally:
            sys.meta_path.remove(aliases)
            for name in aliases.names:
                sys.modules.pop(name, None)
            added = self._take_roots()
            sys.path[:] = [entry for entry in sys.path if entry not in added]
            self._path_before_load = None

    def own_name(self, name: str) -> str | None:
        """The name with the prefix, if its top-level module is the model's."""
        self._take_roots()
        top = name.partition(".")[0]
        if top not in self._is_own:
            self._is_own[top] = top not in sys.builtin_module_names and self._holds(top)
        return f"{self._package}.{name}" if self._is_own[top] else None

    def _holds(self, top: str) -> bool:
        spec = self.find_spec(f"{self._package}.{top}", self._roots)
        spec = spec or PathFinder.find_spec(top, self._roots)
        if spec is None or spec.origin is not None:
            return spec is not None
        # As in a plain Python, a folder with no __init__.py gives way to an installed module.
        outside = [entry for entry in sys.path if self._resolved(entry) not in self._roots]
        installed = PathFinder.find_spec(top, outside)
        return installed is None and top not in sys.modules

    def _is_inside(self, path: str) -> bool:
        return f"{self._resolved(path)}/".startswith(f"{self._archive.folder}/")

    def _resolved(self, path: str) -> str:
        """realpath would take /proc/PID/root, which leads into another container, for "/"."""
        resolve = os.path.abspath if self._archive.folder.startswith("/proc/") else os.path.realpath
        return resolve(path)

    def _take_roots(self) -> list[str]:
        """Returns the entries that the load has added to sys.path, within the model's folder."""
        before = self._path_before_load
        if before is None or before == sys.path:
            return []
        added = [
            entry
            for entry in sys.path
            if isinstance(entry, str) and entry not in before and self._is_inside(entry)
        ]
        for root in map(self._resolved, added):
            if root not in self._roots:
                self._roots.append(root)
                self._is_own = {top: True for top, is_own in self._is_own.items() if is_own}
        return added

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        # Only C code passes a list. What it imports is its own dependency, and not the model's.
        own = self.own_name(name) if level == 0 and not isinstance(fromlist, list) else None
        if own is None:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(own, globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{name.partition('.')[0]}"]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """Extension modules, and folders with no __init__.py, are left to Python's own finder."""
        if not name.startswith(f"{self._package}."):
            return None
        for folder in path or ():
            stem = os.path.join(folder, name.rpartition(".")[2])
            stem = os.path.relpath(stem, self._archive.folder)
            for record in (f"{stem}/__init__.py", f"{stem}.py"):
                if record in self._archive.extents:
                    return self._spec(name, record)
        return None

    def _spec(self, name: str, record: str) -> ModuleSpec:
        origin = os.path.join(self._archive.folder, record)
        spec = ModuleSpec(name, self, origin=origin, loader_state=record)  # type: ignore[arg-type]
        spec.has_location = True
        if record.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__builtins__ = self._builtins
        source = self._archive.read(module.__spec__.loader_state)
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))


class _Aliases:
    """Finds a model's modules under their plain names, for the thread that is loading it."""

    def __init__(self, modules: ScriptModules) -> None:
        self.names: list[str] = []
        self._modules = modules
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if threading.get_ident() != self._thread or PREFIX.match(name):
            return None
        if "." in name and name.partition(".")[0] not in self.names:
            return None
        own = self._modules.own_name(name)
        return ModuleSpec(name, self, loader_state=own) if own else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        """An import returns whatever its loader has left in sys.modules."""
        self.names.append(module.__name__)
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


class _Finder:
    """One for all models, so that a finaliser never has to change sys.meta_path."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        modules = _open.get(name.partition(".")[0])
        return modules.find_spec(name, path) if modules else None


_open: dict[str, ScriptModules] = {}
_finder = _Finder()


def _package_of(archive: Archive) -> str:
    return f"_pyplex_model_{archive.index.key!r}"


def modules_of(archive: Archive) -> ScriptModules:
    """They stay until the archive's handle goes. The caller holds the load lock."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    key = _package_of(archive)
    if key not in _open:
        archive.on_close.append(ScriptModules(archive).close)
    return _open[key]
