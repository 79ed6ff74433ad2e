"""Watches a module's Python as it runs: what it reads, and whether it does more than compute.

A graph repeats only the tensor operations. So a module that prints, reads the clock, draws a random
number or changes anything must stay eager.
"""

from __future__ import annotations

import contextlib
import dis
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from _pyplex import torch_compat
from _pyplex.regions import forms
from _pyplex.regions.labels import code_digest, demangle, is_library
from _pyplex.regions.state import State, Trace

from . import torch_internals as internals
from .calls import Call
from .errors import Refusal, first_line

# Modules whose C functions only compute. Warnings are let through: a graph does not repeat them.
_PURE_MODULES = {"builtins", "math", "cmath", "itertools", "collections", "re", "sys", "typing"}
_PURE_MODULES |= {"_operator", "_functools", "_collections", "_abc", "_sre", "_bisect", "_heapq"}
_PURE_MODULES |= {"_weakref", "_typing", "_thread", "_contextvars", "_warnings", "torch", "numpy"}
_IMPURE_FUNCTIONS = {"print", "input", "exec", "eval", "globals", "start_new_thread"}
_IMPURE_TORCH_MODULES = ("torch.random", "torch.serialization")
# Export cannot see these read a tensor, and would bake its values in.
_TENSOR_READERS = {"tolist", "numpy", "data_ptr"}


class _Tracer:
    def __init__(self) -> None:
        self.code: dict[CodeType, str] = {}  # with its module's name
        self.assignments: list[tuple[torch.nn.Module, str]] = []
        self.attributes: set[str] = set()
        self.variables: set[str] = set()
        self.problem = ""

    def on_event(self, frame: FrameType, event: str, function: Any) -> None:
        module_name = frame.f_globals.get("__name__")
        if str(module_name).startswith(__package__):
            return
        if event == "call":
            self._on_python_call(frame, module_name)
        elif event == "c_call" and not _is_inside_torch(frame):
            owner = getattr(function, "__self__", None)
            name = function.__name__
            if isinstance(owner, torch.Tensor):
                if name in _TENSOR_READERS:
                    self._refuse(f"its Python reads a tensor's values with {name}()")
                return
            home = function.__module__ or _defining_class(owner, name).__module__
            is_pure = home.partition(".")[0] in _PURE_MODULES and "random" not in home
            if not is_pure or name in _IMPURE_FUNCTIONS:
                self._refuse(f"it calls {home.lstrip('_')}.{name}".replace("builtins.", ""))

    def _on_python_call(self, frame: FrameType, module_name: object) -> None:
        code = frame.f_code
        if code in (torch.nn.Module.__setattr__.__code__, torch.nn.Module.__delattr__.__code__):
            self.assignments.append((frame.f_locals["self"], frame.f_locals["name"]))
        elif code is type(os.environ).__getitem__.__code__:
            if not _is_inside_torch(frame):
                self.variables.add(frame.f_locals["key"])
        elif module_name == "logging" and not _is_inside_torch(frame):
            self._refuse("it logs")  # or would, at another level
        elif module_name in _IMPURE_TORCH_MODULES:
            self._refuse(f"it calls {module_name}.{code.co_name}")
        elif not is_library(module_name) and not str(module_name).startswith("namedtuple_"):
            self.code[code] = str(module_name)

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def get_attribute(module: Any, name: str) -> Any:
            # Module.__getattr__ reads __dict__ only to look for the name that was just noted.
            if name != "__dict__" or sys._getframe(1).f_code.co_name != "__getattr__":
                self.attributes.add(name)
            return object.__getattribute__(module, name)

        torch.nn.Module.__getattribute__ = get_attribute
        sys.setprofile(self.on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            del torch.nn.Module.__getattribute__


def _defining_class(owner: object, name: str) -> type:
    kind = owner if isinstance(owner, type) and name not in vars(type) else type(owner)
    return next((base for base in reversed(kind.__mro__) if name in vars(base)), kind)


def _is_inside_torch(frame: FrameType | None) -> bool:
    """Whether torch's code is running, perhaps by way of the standard library."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package in ("torch", __package__)
        frame = frame.f_back
    return False


def _random_state() -> list[Any]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpus]


def trace(module: torch.nn.Module, calls: list[Call]) -> tuple[Trace, State]:
    """Raises Refusal."""
    tracer = _Tracer()
    random_state = _random_state()
    for call in map(Call.copy, calls):
        args, kwargs = call.arguments()
        writes = [internals.times_written(tensor) for tensor in call.tensors]
        try:
            with tracer.watching():
                module(*args, **kwargs)
        except Exception as error:
            raise Refusal(f"it fails when called by itself: {first_line(error)}") from error
        if writes != [internals.times_written(tensor) for tensor in call.tensors]:
            raise Refusal("it writes to an argument")
        with contextlib.suppress(forms.UnsupportedValue):
            if forms.flatten((args, kwargs), call.tensors) == call.passed:
                continue
        raise Refusal("it changes an argument")
    if not all(map(torch.equal, random_state, _random_state())):
        advice = ". It is in training mode, which --eval would turn off" * module.training
        raise Refusal(f"it draws random numbers{advice}")
    if tracer.problem:
        raise Refusal(tracer.problem)
    for code in tracer.code:
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                raise Refusal(f"it sets the global {instruction.argval}")

    result = Trace(
        frozenset(map(code_digest, tracer.code)),
        frozenset(name for code in tracer.code for name in _names_in(code)),
        frozenset(tracer.attributes - {torch_compat.COMPILED_CALL}),
        frozenset(tracer.variables),
    )
    state = State(module, result)
    for owner, name in tracer.assignments:
        if state.includes(owner):  # and is not a module that the call itself made
            raise Refusal(f"it sets the attribute {name}")
    if state.problem:
        raise Refusal(state.problem)
    for code, module_name in tracer.code.items():
        if code_digest(code) not in state.code and not module_name.startswith("torch."):
            raise Refusal(
                f"it runs {demangle(module_name)}.{code.co_name}, which cannot be watched"
            )
    before = Effects(module, result, state)
    for call in map(Call.copy, calls):
        call.run(module)
        before.require_none()
    return result, state


def _names_in(code: CodeType) -> Iterator[str]:
    """Strings count, because of getattr."""
    yield from code.co_names
    yield from (each for each in code.co_consts if isinstance(each, str) and each.isidentifier())


class Effects:
    """Notices what has changed in a region's state since this was made."""

    def __init__(self, module: torch.nn.Module, traced: Trace, state: State) -> None:
        self._module, self._trace, self._state = module, traced, state
        self._writes = {path: internals.times_written(t) for path, t in state.tensors.items()}

    def require_none(self) -> None:
        now = State(self._module, self._trace)
        if difference := now.difference(self._state.facts):
            raise Refusal(f"it changes its state: {difference}")
        for path, tensor in now.tensors.items():
            is_same = tensor is self._state.tensors.get(path)
            if not is_same or internals.times_written(tensor) != self._writes[path]:
                raise Refusal(f"it writes to {path}")
