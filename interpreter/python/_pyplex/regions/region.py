"""A module whose calls go to compiled graphs whenever those are sure to give eager's answer.

The quick path is native. It checks torch's modes, checks that no watched state has changed, and
looks the arguments' key up among the plans of earlier calls. Anything else comes here, to read the
state again, to make a plan for a new key, or to run the call eagerly.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import _pyplex_native as native
import torch

from .. import torch_compat
from . import forms
from .libraries import Libraries
from .state import State, Trace

_MAX_PLANS = 4096
_MAX_SKIPPED_CALLS = 1024


class Plan(NamedTuple):
    """How to run the calls that have one key. interpreter/region.cpp reads it by position."""

    graph: int
    inputs: tuple[Any, ...]  # each a weight, or an index among the call's tensors
    output_count: int
    build_result: forms.Builder | None  # None if the result is the one output


class Cause(enum.Enum):
    STATE = enum.auto()
    MODES = enum.auto()
    ARGUMENTS = enum.auto()
    LIBRARY = enum.auto()
    FAILURE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Miss:
    """Why a call ran eagerly."""

    cause: Cause
    reason: str

    def __str__(self) -> str:
        return self.reason


_GRAPH_FAILED = Miss(Cause.FAILURE, "the graph failed")
_KEEPS_CHANGING = Miss(Cause.STATE, "what it depends on keeps changing")
_OTHER_MODES = Miss(Cause.MODES, "gradients, autocast or another mode of torch's is on")
_OTHER_KIND = Miss(Cause.ARGUMENTS, "an argument is of a kind that it was not compiled for")


class _Checked(NamedTuple):
    guard: object
    plans: dict[bytes, Plan | Miss]
    state: State  # keeps alive what the guard watches
    weights: dict[str, Any]  # by path: see _alias
    difference: str


def decode_trace(entry: dict[str, Any]) -> Trace:
    return Trace(*(frozenset(entry[field]) for field in Trace._fields))


class Region:
    """`entry` is one of the manifest's regions."""

    def __init__(
        self, module: Any, entry: dict[str, Any], libraries: Libraries, warn: Callable[[str], Any]
    ) -> None:
        self._module = module
        self._entry = entry
        self._libraries = libraries
        self._warn = warn
        # A graph fails on bad input, as eager will too, so that needs no warning.
        self._warned = {Cause.FAILURE}
        self._checked: _Checked | None = None
        self._calls_to_skip = self._last_skipped = 0
        self.last_miss: Miss | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = NotImplemented
        try:
            if checked := self._checked:
                result = native.run_region(checked.guard, checked.plans, args, kwargs)
        except RuntimeError:
            self._miss(_GRAPH_FAILED)
        else:
            if result is NotImplemented:
                result = self.run_compiled(args, kwargs)
        if result is NotImplemented:
            native.count_fallback()
            return torch_compat.eager_call_of(self._module)(*args, **kwargs)
        self._last_skipped = 0
        return result

    def run_compiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns NotImplemented, and sets last_miss, if the call has to run eagerly."""
        checked = self._checked
        if checked is None or not native.state_is_unchanged(checked.guard):
            # Reading the state takes far longer than a call. If it keeps changing, back off.
            if self._calls_to_skip > 0:
                self._calls_to_skip -= 1
                return self._miss(_KEEPS_CHANGING)
            if self.last_miss and self.last_miss.cause is Cause.STATE:
                self._last_skipped = min(2 * self._last_skipped + 1, _MAX_SKIPPED_CALLS)
                self._calls_to_skip = self._last_skipped
            checked = self._checked = self._read_state()
        if checked.difference:
            reason = f"what it depends on has changed: {checked.difference}"
            return self._miss(Miss(Cause.STATE, reason))
        if not native.modes_are_default(checked.guard):
            return self._miss(_OTHER_MODES)
        key = native.call_key(checked.guard, args, kwargs)
        if key is None:
            return self._miss(_OTHER_KIND)
        if key not in checked.plans:
            if len(checked.plans) >= _MAX_PLANS:
                checked = self._checked = checked._replace(plans={})
            checked.plans.setdefault(key, self._make_plan(checked, args, kwargs))
        if isinstance(plan := checked.plans[key], Miss):
            return self._miss(plan)
        try:
            result = native.run_region(checked.guard, checked.plans, args, kwargs)
        except RuntimeError:
            return self._miss(_GRAPH_FAILED)
        # Another thread may have changed the state since it was checked above.
        return self._miss(_KEEPS_CHANGING) if result is NotImplemented else result

    def _read_state(self) -> _Checked:
        state = State(self._module, decode_trace(self._entry["trace"]))
        # Dual tensors look like any other, but exist only while this level is open.
        state.watches.lookups.append((*torch_compat.forward_ad_level(), -1))
        support = self._libraries.support.address
        guard = native.make_guard(support, state.watches, *forms.TENSOR_TYPES)
        weights = {path: _alias(tensor) for path, tensor in state.tensors.items()}
        return _Checked(guard, {}, state, weights, state.difference(self._entry["facts"]))

    def _make_plan(self, checked: _Checked, args: Any, kwargs: Any) -> Plan | Miss:
        try:
            form, tensors = forms.flatten_call(self._module, args, kwargs)
            variant = next(v for v in self._entry["variants"] if _accepts(v, form, tensors))
            graph = self._libraries.graph(variant["library"], variant["device"])
        except (forms.UnsupportedValue, StopIteration):
            shown = ", ".join(_describe(each) for each in (*args, *kwargs.values()))
            return Miss(Cause.ARGUMENTS, f"it was not compiled for the arguments ({shown})")
        except OSError as error:
            return Miss(Cause.LIBRARY, f"its code does not load: {error}")
        in_call_order: list[Any] = []
        forms.flatten((args, kwargs), in_call_order)
        position = {id(tensor): index for index, tensor in enumerate(in_call_order)}
        inputs = tuple(
            position[id(tensors[source])] if isinstance(source, int) else checked.weights[source][0]
            for source in variant["inputs"]
        )
        result = variant["result"]
        build = None if result == ["tensor", 0] else forms.builder(result, checked.state.classes)
        return Plan(graph.address, inputs, variant["outputs"], build)

    def _miss(self, miss: Miss) -> Any:
        """Warns of the first miss with each cause."""
        self.last_miss = miss
        if miss.cause not in self._warned:
            self._warned.add(miss.cause)
            self._warn(f"a call of {self._entry['name']} ran eagerly, because {miss}")
        return NotImplemented


def _alias(weight: Any) -> tuple[Any, Any]:
    """A tensor over the same memory, which stays valid if another thread replaces the weight's.

    The view that comes with it holds a second reference to it. Torch calls into Python whenever
    a tensor's count goes between one and two, which would take a tenth of a small model's time.
    """
    alias = weight.detach()
    return alias, alias[...]


def _accepts(variant: dict[str, Any], form: forms.Form, tensors: list[Any]) -> bool:
    # As text, since 1, 1.0 and True are equal in Python.
    if json.dumps(form) != json.dumps(variant["arguments"]):
        return False
    if [forms.tensor_type(tensor) for tensor in tensors] != variant["types"]:
        return False
    return meets_conditions(variant["conditions"], tensors)


def meets_conditions(conditions: list[str], tensors: list[Any]) -> bool:
    """Each condition is an expression in the sizes and strides of t[0], t[1] and so on."""
    try:
        return all(eval(each, {"t": tensors, "math": math, "torch": torch}) for each in conditions)
    except ArithmeticError:
        return False


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor) and forms.is_plain(value):
        layout = "" if value.is_contiguous() else f" with strides {list(value.stride())}"
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{layout}"
    return repr(value) if type(value) in (type(None), bool, int, float) else type(value).__name__
