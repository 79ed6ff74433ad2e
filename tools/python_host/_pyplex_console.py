"""Runs the prompt's statements. Each interpreter has its own copy, used on its main thread."""

import codeop
import contextlib
import io
import itertools
import linecache
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import _pyplex_main
import _pyplex_streams

_namespace = vars(sys.modules["__main__"])
_compile = codeop.CommandCompiler()
_statement_numbers = itertools.count(1)
_interrupt_handler: Any = signal.default_int_handler


class PipedLines(io.RawIOBase):
    """Standard input, never read beyond a line's end: the prompt and each interpreter share it."""

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        count = 0
        while count < len(buffer) and (byte := os.read(0, 1)):
            buffer[count] = byte[0]
            count += 1
            if byte == b"\n":
                break
        return count


def start() -> None:
    if not os.isatty(0):
        sys.stdin = io.TextIOWrapper(io.BufferedReader(PipedLines()), "utf-8")
    sys.ps1, sys.ps2 = ">>> ", "... "
    _pyplex_main.prepend_path("")
    # Ctrl-C reaches every interpreter that has a handler, so idle interpreters must have none.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Before 3.13, Python's own hook shows source only from files.
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = traceback.print_exception


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    global _interrupt_handler
    try:
        signal.signal(signal.SIGINT, _interrupt_handler)
        yield
    finally:
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        # Keep a handler that the statement set. SIG_IGN means that Ctrl-C came before ours was set.
        if handler is not signal.SIG_IGN:
            _interrupt_handler = handler


def run(source: str, label: str, write: _pyplex_streams.Write) -> tuple[bool, int]:
    """Return whether the statement asked to exit, and its status. Output lines get the label."""
    with _labelled_output(label, write) if label else contextlib.nullcontext():
        try:
            with interruptible():
                _execute(source)
            error = None
        except BaseException as raised:
            error = raised
        if error is not None:
            _hide_own_frames(error)
        status = _pyplex_main.status_of(error)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    return isinstance(error, SystemExit), status


def complete(text: str) -> list[str]:
    import rlcompleter

    _import_torch_for(text)
    completer = rlcompleter.Completer(_namespace)
    matches = (completer.complete(text, position) for position in itertools.count())
    return [match for match in itertools.takewhile(bool, matches) if match]


def _execute(source: str) -> None:
    name = f"<stdin-{next(_statement_numbers)}>"
    # Tracebacks, inspect and torch.jit.script find the source here.
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    # _compile gives None if the input ended inside the statement. compile then raises SyntaxError.
    code = _compile(source, name) or compile(source, name, "single", dont_inherit=True)
    _import_torch_for(source)
    exec(code, _namespace)


def _import_torch_for(source: str) -> None:
    if "torch" not in _namespace and re.search(r"(?<![\w.])torch\.", source):
        with contextlib.suppress(ModuleNotFoundError):
            _namespace["torch"] = __import__("torch")


def _hide_own_frames(error: BaseException) -> None:
    trace = error.__traceback__
    while trace and not trace.tb_frame.f_code.co_filename.startswith("<stdin-"):
        trace = trace.tb_next
    error.__traceback__ = trace


@contextlib.contextmanager
def _labelled_output(label: str, write: _pyplex_streams.Write) -> Iterator[None]:
    def write_labelled(fd: int, data: bytes) -> int:
        lines = data.removesuffix(b"\n").split(b"\n")
        return write(fd, b"".join(label.encode() + line + b"\n" for line in lines))

    with contextlib.ExitStack() as stack:
        for fd, redirect in (1, contextlib.redirect_stdout), (2, contextlib.redirect_stderr):
            lines = _pyplex_streams.WholeLines(fd, label, write_labelled)
            stack.callback(lines.release)
            text = io.TextIOWrapper(lines, "utf-8", "backslashreplace", write_through=True)
            stack.enter_context(redirect(text))
        yield
