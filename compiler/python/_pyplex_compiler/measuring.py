"""Compares compiled code with eager: its results, and its speed."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from _pyplex.regions import forms

from .errors import Mismatch, Refusal

# Compiled code sums in another order, and so rounds differently.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
_HUGE = 1e30  # such values stand for minus infinity in masks, and say nothing of the others' scale


def tensor_error(actual: Any, expected: Any) -> float:
    """The largest difference, relative to the element's magnitude or the mean, whichever is more.

    Raises Refusal if that is more than rounding explains.
    """
    if expected.is_complex():
        actual, expected = (torch.view_as_real(t.resolve_conj()) for t in (actual, expected))
    if expected.dtype not in _TOLERANCES:
        if not torch.equal(actual, expected):
            raise Mismatch("its compiled result differs from eager's")
        return 0
    tolerance = _TOLERANCES[expected.dtype]
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0
    magnitude = expected.double().abs()
    scale = magnitude[magnitude < _HUGE].mean().nan_to_num()
    errors = (actual.double() - expected.double()).abs() / magnitude.clamp(min=scale)
    error = float(errors[differs].nan_to_num(math.inf, math.inf).max())
    if error > tolerance:
        raise Mismatch(f"its compiled result differs from eager's by {error:.1e}")
    return error


def result_error(actual: Any, expected: Any, others: Sequence[Any]) -> float:
    """`others` are the arguments' and the weights' tensors. Raises Refusal."""
    actual_tensors: list[Any] = []
    expected_tensors: list[Any] = []
    try:
        expected_form = forms.flatten(expected, expected_tensors, objects=True)
    except forms.UnsupportedValue as error:
        raise Refusal(f"it returns a {error}") from error
    if json.dumps(forms.flatten(actual, actual_tensors, objects=True)) != json.dumps(expected_form):
        raise Refusal("its Python returns something else when it is exported")
    # Whoever gets the result may take views of it, or write to it.
    if _layouts(actual_tensors, others) != _layouts(expected_tensors, others):
        raise Refusal("its compiled result is laid out otherwise than eager's")
    return max(map(tensor_error, actual_tensors, expected_tensors), default=0)


def _layouts(tensors: list[Any], others: Sequence[Any]) -> list[Any]:
    storages = [each.untyped_storage().data_ptr() for each in (*others, *tensors)]
    return [
        (
            forms.tensor_type(tensor),
            tensor.shape,
            tensor.numel()
            and [s for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1],
            tensor.numel() and storages.index(tensor.untyped_storage().data_ptr()),
        )
        for tensor in tensors
    ]


def seconds_per_call(
    *functions: Callable[..., Any], make_arguments: Callable[[], Sequence[Any]] = tuple
) -> list[float]:
    """The lower quartiles of interleaved rounds, since other work on the machine only adds time.

    Each call gets new arguments, and the time to make them does not count.
    """
    round_seconds, budget_seconds, min_rounds, max_rounds = 0.004, 2.0, 5, 25
    uses_gpu = torch.cuda.is_initialized()

    def time_call(function: Callable[..., Any]) -> float:
        arguments = make_arguments()
        start = time.perf_counter()
        function(*arguments)
        if uses_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def time_round(function: Callable[..., Any], repeats: int) -> float:
        return sum(time_call(function) for _ in range(repeats)) / repeats

    repeats = [
        math.ceil(round_seconds / min(time_round(f, 1) for _ in range(2))) for f in functions
    ]
    rounds: list[list[float]] = []
    end = time.perf_counter() + budget_seconds
    while len(rounds) < min_rounds or (len(rounds) < max_rounds and time.perf_counter() < end):
        rounds.append(list(map(time_round, functions, repeats)))
    return [sorted(times)[len(times) // 4] for times in zip(*rounds, strict=True)]
