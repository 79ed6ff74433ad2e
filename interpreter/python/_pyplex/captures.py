"""Keeps other interpreters from spoiling a CUDA graph while it is being captured.

A capture fails if any thread of the process waits for the whole device, which is also the first
thing that another capture does. Torch's lock against that is private to each interpreter, so
these functions of torch take the process's one too: see runtime/engine/cuda.h.

Importing this module does not import torch.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from . import torch_compat

Function = Callable[..., Any]
TakeStep = Callable[[int], bool]

_LEAVE, _WAIT_FOR_DEVICE, _CAPTURE = range(3)  # CaptureStep


def guard(address: int) -> None:
    """`address` is that of takeCaptureStep."""
    native = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int, ctypes.c_size_t)(address)

    def take(step: int) -> bool:
        return bool(native(step, id(None)))  # each interpreter has a None of its own

    for wrap, places in zip(
        (_waiting, _beginning, _ending), torch_compat.capture_functions(), strict=True
    ):
        for owner, name in places:
            original = getattr(owner, name)
            setattr(owner, name, functools.wraps(original)(wrap(original, take)))


def _waiting(original: Function, take: TakeStep) -> Function:
    def wait(*args: Any, **kwargs: Any) -> Any:
        is_taken = take(_WAIT_FOR_DEVICE)
        try:
            return original(*args, **kwargs)
        finally:
            if is_taken:
                take(_LEAVE)

    return wait


def _beginning(original: Function, take: TakeStep) -> Function:
    def begin(*args: Any, **kwargs: Any) -> Any:
        # In torch's default mode, no other thread may so much as allocate memory meanwhile.
        if kwargs.get("capture_error_mode") == "global":
            kwargs["capture_error_mode"] = "thread_local"
        is_taken = take(_CAPTURE)
        try:
            return original(*args, **kwargs)
        except BaseException:
            if is_taken:
                take(_LEAVE)
            raise

    return begin


def _ending(original: Function, take: TakeStep) -> Function:
    def end(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            take(_LEAVE)

    return end
