"""The exceptions that have a C++ counterpart, and the text that any exception crosses as."""

from __future__ import annotations

import sys
import threading
from types import TracebackType


class ConversionError(TypeError):
    """A value has no form on the other side."""


class PackageError(Exception):
    """A model file cannot be loaded. The message names the file and the cause."""


class DeadlineExceeded(BaseException):
    """Raised in a call that is late or cancelled. `except Exception` does not catch it."""


# The values of PyplexStatus in bridge_abi.h.
_PYTHON_ERROR = 1
_STATUSES: dict[type, int] = {ConversionError: 2, PackageError: 3}

_OFF_MAIN_THREAD = (
    ". This call ran on another thread. With InterpreterOptions::runOnMainThread, only streams do"
)


def describe(error: BaseException, trace: TracebackType | None) -> tuple[int, str, str, str]:
    """Return the status, the type, the message and the traceback."""
    import traceback

    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    if isinstance(error, getattr(sys.modules.get("pyplex"), "InputError", ())):
        name = "pyplex.InputError"  # for a subclass too, since C++ sees only the name
    try:
        message = str(error)
    except BaseException:
        message = "<exception str() failed>"
    if (
        "only works in main thread" in message
        and threading.main_thread().ident != threading.get_ident()
    ):
        message += _OFF_MAIN_THREAD
    while trace is not None and trace.tb_frame.f_globals.get("__name__") == "_pyplex.operations":
        trace = trace.tb_next
    text = "".join(traceback.format_exception(kind, error, trace))
    return _STATUSES.get(kind, _PYTHON_ERROR), _utf8(name), _utf8(message), _utf8(text)


def _utf8(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
