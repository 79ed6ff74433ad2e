"""Finds what loading a model changes for every other model in its interpreter.

An installed library is imported once, and is the same for every model. So what it does as it is
imported is not the model's doing, unless it changes how torch behaves. A model's own code runs
again for each version.

Importing this module does not import torch.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from . import model_settings, torch_compat
from .errors import PackageError
from .import_hooks import ImportHook

# The modules of a torch.package, and those of a model.py.
_OWN_MODULES = ("<torch_package_", "_pyplex_model_")
_MISSING = object()
# The changes that fail, or add up, if the same code makes them twice.
_ADDING_UP = ("replaces", "defines the operator", "registers the kernel", "changes the hooks")

# Each key is a kind of change, in the words of a message, and the name of what would change.
State = dict[tuple[str, str], object]


class LoadWatch(ImportHook):
    """Surrounds the load of one replica, on one thread."""

    def __init__(self, reports: bool, must_be_repeatable: bool) -> None:
        self._reports = reports
        self._looks = reports or must_be_repeatable
        self._lasting = ""
        self._thread: int | None = threading.get_ident()
        self._threads_before = set(threading.enumerate())
        self._expected = self._read()
        self._found: list[str] = []
        # For the outermost import that is under way.
        self._depth = 0
        self._model = model_settings.NO_MODEL
        self._before_import: State = {}
        self._settings_before_import: dict[str, Any] = {}
        sys.meta_path.insert(0, self)

    def wants(self, name: str) -> bool:
        is_own = name.startswith(_OWN_MODULES)
        return self._depth == 0 and self._thread == threading.get_ident() and not is_own

    def before(self) -> None:
        self._depth += 1
        if self._depth == 1 and self._thread is not None:
            self._model = model_settings.switch(model_settings.NO_MODEL)
            self._settings_before_import = model_settings.read()
            self._before_import = self._read()

    def after(self, has_run: bool) -> None:
        self._depth -= 1
        if self._depth > 0 or self._thread is None:
            return
        settings = model_settings.read()
        for name, value in self._settings_before_import.items():
            if settings[name] != value:
                self._found.append(f"imports a library that changes torch's setting {name}")
        now = self._read()
        for key in _changes(self._before_import, now):
            is_new = key not in self._before_import  # as all of torch is, when it is imported
            if is_new or _is_harmless_in_a_library(key, now.get(key)):
                self._expected[key] = now.get(key, _MISSING)
        model_settings.switch(self._model)

    def finish(self) -> list[str]:
        """Return a phrase for each kind of change, which follows "the model"."""
        self._thread = None
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        if not self._looks:
            return []
        first: dict[str, str] = {}
        for kind, name in _changes(self._expected, self._read()):
            # A library may well add a name to torch. That changes nothing for other models.
            if kind != "replaces" or (kind, name) in self._expected:
                first.setdefault(kind, name)
        for name in _own_code_in_libraries():
            first.setdefault("replaces", name)
        for thread in set(threading.enumerate()) - self._threads_before:
            if _runs_own_code(thread):
                first.setdefault("starts the thread", thread.name)
        effects = [f"{kind} {name}" for kind, name in first.items()]
        self._lasting = next((each for each in effects if each.startswith(_ADDING_UP)), "")
        return self._found + effects if self._reports else []

    def require_repeatable(self) -> None:
        if self._lasting:
            raise PackageError(
                f"the model {self._lasting} as it is imported, and each session would do that "
                "again. Move that into an installed module, or use one session for each interpreter"
            )

    def _read(self) -> State:
        if not self._looks:
            return {}
        state: State = {("sets the variable", name): text for name, text in os.environ.items()}
        state["changes", "sys.path"] = tuple(sys.path)
        state["changes", "the handling of denormal numbers"] = sys.float_info.min / 2 == 0
        if model_settings.read():
            state |= _read_torch()
        return state


def _read_torch() -> State:
    import torch

    state: State = {("defines the operator", name): True for name in torch_compat.operator_names()}
    state |= {("registers the kernel", name): True for name in torch_compat.python_kernels()}
    state["changes", "the hooks of every module"] = torch_compat.global_hook_ids()
    state["changes", "the number of threads"] = torch.get_num_threads()
    if hasattr(torch, "set_default_device"):  # from 2.0
        modes = importlib.import_module("_pyplex.thread_modes").read()
        state["changes", "torch's modes"] = (*modes[:-1], torch.is_autocast_enabled())
    layers = [value for value in vars(torch.nn).values() if isinstance(value, type)]
    for owner in (torch, torch.nn, torch.nn.functional, torch.Tensor, *layers):
        for name, value in list(vars(owner).items()):
            if callable(value) and name != "Storage":  # which follows the default dtype
                state["replaces", f"{owner.__name__}.{name}"] = value
    return state


def _changes(before: State, after: State) -> Iterator[tuple[str, str]]:
    for key in before | after:
        old, new = before.get(key, _MISSING), after.get(key, _MISSING)
        if old is not new and (callable(old) or old != new):
            yield key


def _is_harmless_in_a_library(key: tuple[str, str], value: object) -> bool:
    kind, name = key
    if kind == "replaces":  # Parts of torch wrap its functions as they are imported.
        home = value.__globals__.get("__name__") if type(value) is FunctionType else "torch"
        return str(home).partition(".")[0] == "torch"
    return not kind.startswith("changes") or name == "sys.path"


def _is_own(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).startswith(_OWN_MODULES)


def _is_own_function(value: object) -> bool:
    return type(value) is FunctionType and _is_own(value.__globals__)


def _own_code_in_libraries() -> Iterator[str]:
    """Uses type() throughout, since isinstance and getattr would wake lazy modules and proxies."""
    for module_name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")
        for name, value in [] if _is_own(names) else list(names.items()):
            members = (
                type.__getattribute__(value, "__dict__") if issubclass(type(value), type) else {}
            )
            home = members.get("__module__")
            if _is_own_function(value) or (type(home) is str and home.startswith(_OWN_MODULES)):
                yield f"{module_name}.{name}"
            elif type(home) is str and home == module_name:
                yield from (
                    f"{module_name}.{name}.{member}"
                    for member, each in list(members.items())
                    if _is_own_function(each)
                )


def _runs_own_code(thread: threading.Thread) -> bool:
    """Whether it is inside the model's code, or is about to enter it."""
    frame: FrameType | None = sys._current_frames().get(thread.ident or 0)
    while frame is not None and not _is_own(frame.f_globals):
        frame = frame.f_back
    routines = (thread.run, getattr(thread, "_target", None), getattr(thread, "function", None))
    return frame is not None or any(
        _is_own_function(getattr(routine, "__func__", routine)) for routine in routines
    )
