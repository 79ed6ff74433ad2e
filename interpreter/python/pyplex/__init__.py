"""What a model's own code may use. It also imports in a plain Python, so that it can be tested."""

from __future__ import annotations

import sys
from collections.abc import Callable

__all__ = ["InputError", "cancellation_check", "is_cancelled"]

_IS_EMBEDDED = "_pyplex_native" in sys.builtin_module_names
if _IS_EMBEDDED:
    import _pyplex_native


class InputError(ValueError):
    """The caller's input is at fault. The server sends the message, with status 400."""


def is_cancelled() -> bool:
    """Whether the call that this thread is running has been cancelled, or is past its deadline."""
    return _IS_EMBEDDED and _pyplex_native.is_cancelled()


def cancellation_check() -> Callable[[], bool]:
    """A function that answers is_cancelled() for the current call, later and on any thread."""
    return _pyplex_native.cancellation() if _IS_EMBEDDED else is_cancelled
