"""Runs the whole model on the examples, to learn how each of its modules is called."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from _pyplex import torch_compat
from _pyplex.regions import forms
from _pyplex.script_modules import PREFIX

from .calls import Call

Example = tuple[Sequence[Any], dict[str, Any]]
_MAX_OBJECTS_SEARCHED = 100_000
_MAX_CALLS_OF_A_KIND = 3
_MAX_KINDS = 16


@dataclasses.dataclass(eq=False)
class Usage:
    """What was seen of one module. The counts and times are of the user's own examples."""

    module: torch.nn.Module
    path: list[Any]  # as _pyplex.regions.manifest.find_module takes it
    seconds: float = 0
    counts: Counter[str] = dataclasses.field(default_factory=Counter)  # by Call.kind
    calls: dict[str, list[Call]] = dataclasses.field(default_factory=dict)
    varies_in_size: set[str] = dataclasses.field(default_factory=set)
    unsupported: str = ""  # the type of an argument that no graph takes
    callees: dict[Usage, None] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        steps = (f".{step}" if isinstance(step, str) else repr(step) for step in self.path)
        return "model" + "".join(steps)

    def add(self, call: Call, is_users: bool) -> None:
        """Counts a call that succeeded, and keeps it if it shows something new."""
        kind = call.kind()
        self.counts[kind] += is_users
        if kind not in self.calls and len(self.calls) >= _MAX_KINDS:
            return
        kept = self.calls.setdefault(kind, [])
        if kept and is_users and call.sizes() != kept[0].sizes():
            self.varies_in_size.add(kind)
        is_new = all(call.sizes() != each.sizes() for each in kept)
        if len(kept) < _MAX_CALLS_OF_A_KIND and (is_new or (is_users and len(kept) < 2)):
            kept.append(call)


def _is_own(value: Any) -> bool:
    """Whether a model.py defines it, or its class."""
    return not isinstance(value, type) and bool(PREFIX.match(str(getattr(value, "__module__", ""))))


def _parts_of_function(value: Any) -> list[tuple[Any, Any]]:
    """The load() of a model.py often returns a function that refers to the modules."""
    names = ["cell_contents", "__self__", "__wrapped__", "func", "args", "keywords"]
    if isinstance(value, FunctionType) and _is_own(value):
        names += ["__closure__", "__defaults__", "__globals__"]
    parts = []
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):  # the latter for an empty cell
            parts.append((name, getattr(value, name)))
    return parts


def find_modules(model: Any) -> list[Usage]:
    """The model need not be a module itself, and may keep modules in plain lists and dicts."""
    found = []
    seen = {id(model)}
    pending: deque[tuple[list[Any], Any]] = deque([([], model)])
    while pending and len(seen) < _MAX_OBJECTS_SEARCHED:
        path, value = pending.popleft()
        parts: list[tuple[Any, Any]] = []
        if isinstance(value, torch.nn.Module):
            found.append(Usage(value, path))
            parts += value.named_children()
        if isinstance(value, (list, tuple)):
            parts += (([index], item) for index, item in enumerate(value))
        elif isinstance(value, dict):
            parts += (
                ([key], item)
                for key, item in value.items()
                if type(key) in (str, int) and not str(key).startswith("__")
            )
        elif isinstance(value, (FunctionType, MethodType, CellType, functools.partial)):
            parts += _parts_of_function(value)
        elif (
            isinstance(value, torch.nn.Module) or not callable(value) or not path or _is_own(value)
        ):
            attributes = getattr(value, "__dict__", {}).items()
            parts += (each for each in attributes if each[0] not in torch_compat.MODULE_TABLES)
        for step, part in parts:
            is_leaf = isinstance(part, (str, bytes, int, float, torch.Tensor, type(torch)))
            if not is_leaf and id(part) not in seen:
                seen.add(id(part))
                pending.append(([*path, step], part))
    return found


def copy_example(example: Example, device: str = "") -> Example:
    """A model may write to its arguments."""
    tensors: list[Any] = []
    try:
        form = forms.flatten(example, tensors)
    except forms.UnsupportedValue:
        return example
    args, kwargs = forms.builder(form, {})([t.to(device or t.device, copy=True) for t in tensors])
    return args, kwargs


def call_with(function: Callable[..., Any], example: Example) -> Any:
    args, kwargs = copy_example(example)
    return function(*args, **kwargs)


def _other_batches(example: Example) -> list[Example]:
    """The example with its rows twice over, and with its first alone, as a server may send it."""

    def is_batch(value: Any) -> bool:
        return isinstance(value, list) or (isinstance(value, torch.Tensor) and value.dim() > 0)

    def changed(change: Callable[[Any], Any]) -> Example:
        args = [change(each) if is_batch(each) else each for each in example[0]]
        return args, {k: change(v) if is_batch(v) else v for k, v in example[1].items()}

    return [
        changed(lambda rows: rows * 2 if isinstance(rows, list) else torch.cat([rows, rows])),
        changed(lambda rows: rows[:1]),
    ]


def record(function: Callable[..., Any], usages: list[Usage], examples: list[Example]) -> Usage:
    """Fills in `usages`. Returns the whole call as one more, whose callees are the outermost."""
    whole = Usage(torch.nn.Module(), [])
    stack = [whole]
    is_users = True
    overhead = 0.0

    def copy_arguments(usage: Usage, args: Any, kwargs: Any) -> Call | None:
        try:
            return Call.of(usage.module, args, kwargs).copy()
        except forms.UnsupportedValue as error:
            usage.unsupported = str(error)
            return None

    def watch(usage: Usage) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal overhead
            entered = time.perf_counter()
            copied = copy_arguments(usage, args, kwargs)
            stack[-1].callees[usage] = None
            stack.append(usage)
            overhead += time.perf_counter() - entered
            start = time.perf_counter() - overhead
            try:
                result = torch_compat.eager_call_of(usage.module)(*args, **kwargs)
            finally:
                stack.pop()
                usage.seconds += is_users * (time.perf_counter() - overhead - start)
            ended = time.perf_counter()
            if copied is not None:
                usage.add(copied, is_users)
            overhead += time.perf_counter() - ended
            return result

        return call

    with _intercepting({usage.module: watch(usage) for usage in usages}):
        start = time.perf_counter()
        for example in examples:
            call_with(function, example)
        whole.seconds = time.perf_counter() - overhead - start
        is_users = False
        for example in examples:
            for other in _other_batches(example):
                with contextlib.suppress(Exception):  # the model need not take batches
                    call_with(function, other)
    return whole


@contextlib.contextmanager
def _intercepting(calls: dict[torch.nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Takes the place that a region would, so it sees exactly the calls that a region would."""
    for module, call in calls.items():
        vars(module)[torch_compat.COMPILED_CALL] = call
    try:
        yield
    finally:
        for module in calls:
            vars(module).pop(torch_compat.COMPILED_CALL, None)
