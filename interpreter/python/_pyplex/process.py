"""Keeps Python code from ending the host, and a forked child from running on as a second host."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, SupportsIndex

_real_exit = os._exit


def protect_host() -> None:
    """Make os._exit and os.abort raise SystemExit, except in a child process.

    The loader cannot do this as it does for exec and kill, because C's functions must not return.
    """
    host, real_abort = os.getpid(), os.abort

    def _exit(status: SupportsIndex) -> NoReturn:
        if os.getpid() != host:
            _real_exit(status.__index__())
        raise SystemExit(status)

    def abort() -> NoReturn:
        if os.getpid() != host:
            real_abort()
        raise SystemExit("os.abort() was called")

    for function in (_exit, abort):
        # Pickle finds a function by these names.
        function.__module__, function.__qualname__ = "posix", function.__name__
        function.__doc__ = getattr(os, function.__name__).__doc__
        for module in (os, sys.modules["posix"]):
            setattr(module, function.__name__, function)


def end_child(error: BaseException | None) -> NoReturn:
    """End a process that was forked inside a call, as python would at the end of a program."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
    finally:
        _real_exit(status)
