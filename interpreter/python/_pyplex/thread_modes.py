"""Puts back the modes that torch keeps for each thread, after a call that left them changed.

interpreter/thread_modes.cpp notices that, and afterwards puts back the dispatcher's keys.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import torch_compat

_AUTOCAST_DEFAULTS = {"cpu": torch.bfloat16, "cuda": torch.float16}

# Only a guard can set inference mode, and it undoes that when it is freed.
_inference_guards: list[Any] = []


class Modes(NamedTuple):
    """The defaults are those of a new thread."""

    device: Any = None
    function_modes: tuple[Any, ...] = ()
    dispatch_modes: int = 0
    is_inference: bool = False
    autocast_depth: int = 0
    autocast_dtypes: dict[str, Any] = _AUTOCAST_DEFAULTS


def read() -> Modes:
    device_context = torch_compat.default_device_context()
    torch.autocast_increment_nesting()
    return Modes(
        device_context and device_context.device,
        tuple(mode for mode in _function_modes() if mode is not device_context),
        len(torch_compat.dispatch_modes()),
        torch.is_inference_mode_enabled(),
        torch.autocast_decrement_nesting(),
        {device: torch_compat.autocast_dtype(device) for device in _AUTOCAST_DEFAULTS},
    )


def restore(saved: Modes | None) -> None:
    saved = saved or Modes()
    for mode in reversed(torch_compat.dispatch_modes()[saved.dispatch_modes :]):
        mode.__exit__(None, None, None)
    _restore_function_modes(saved)
    if torch.is_inference_mode_enabled() != saved.is_inference:
        _inference_guards.append(guard := torch_compat.InferenceMode(saved.is_inference))
        guard.__enter__()
    torch.autocast_increment_nesting()
    while torch.autocast_decrement_nesting() > saved.autocast_depth:
        pass
    torch.clear_autocast_cache()
    for device, dtype in saved.autocast_dtypes.items():
        torch_compat.set_autocast_dtype(device, dtype)


def _function_modes() -> list[Any]:
    return list(map(torch_compat.function_mode_at, range(torch_compat.count_function_modes())))


def _restore_function_modes(saved: Modes) -> None:
    """A default device is a function mode too, which torch keeps at the bottom of the stack."""
    device_context = torch_compat.default_device_context()
    while _function_modes():
        torch_compat.pop_function_mode()
    if device_context is not None:
        torch_compat.push_function_mode(device_context)
    torch.set_default_device(saved.device)
    for mode in saved.function_modes:
        torch_compat.push_function_mode(mode)
