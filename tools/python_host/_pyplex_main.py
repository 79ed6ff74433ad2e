"""Runs a program in this interpreter as the python command would, up to its exit status."""

import atexit
import contextlib
import importlib.machinery
import os
import runpy
import signal
import sys
from collections.abc import Iterator
from types import TracebackType

import _pyplex_streams

_INTERRUPTED = -1  # kInterrupted in python_host.h
_FLUSH_FAILED = 120  # as in python


def main(
    kind: str,
    target: bytes,
    source: bytes | None,
    arguments: list[bytes],
    write: _pyplex_streams.Write | None,
    interruptible: bool,
) -> int:
    """Must run on the main thread. `write` is given if other interpreters share the output."""
    process = os.getpid()
    buffers = _pyplex_streams.install(write) if write else []
    with _interruptible(interruptible):
        try:
            _run(kind, os.fsdecode(target), source, [os.fsdecode(word) for word in arguments])
            error = None
        except BaseException as raised:
            error = raised
        # Outside the handler, so that no later exception is chained to this one.
        status = status_of(error)
        status = _finish() or status
    try:
        for stream in (sys.stdout, sys.stderr):
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        for buffer in buffers:
            buffer.release()
    except Exception as failure:
        _report(failure)
        status = _FLUSH_FAILED
    if os.getpid() != process:
        # The child of a fork has no host thread to return to.
        os._exit(128 + signal.SIGINT if status == _INTERRUPTED else status)
    return status


def _run(kind: str, target: str, source: bytes | None, arguments: list[str]) -> None:
    option = {"code": ["-c"], "module": ["-m"]}.get(kind, [])
    sys.orig_argv = [sys.executable, *option, target, *arguments]
    sys.argv = [*(option or [target]), *arguments]
    namespace = vars(sys.modules["__main__"])
    # What python itself calls. Unlike run_module, it runs the code in the real __main__.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]

    if kind == "code":
        prepend_path("")
        exec(compile(target, "<string>", "exec", dont_inherit=True), namespace)
        return
    if kind == "module":
        prepend_path(os.getcwd())
        run_as_main(target)
        return

    path = "<stdin>" if target == "-" else os.path.join(os.getcwd(), target)
    if source is None or _is_importable_from(path):
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    prepend_path("" if target == "-" else os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        loader = importlib.machinery.SourcelessFileLoader("__main__", path)
        namespace["__loader__"] = loader
        exec(loader.get_code("__main__") or "", namespace)
        return
    if target != "-":
        namespace["__loader__"] = importlib.machinery.SourceFileLoader("__main__", path)
    exec(compile(source, path, "exec", dont_inherit=True), namespace)


def prepend_path(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)


def _is_importable_from(path: str) -> bool:
    for hook in sys.path_hooks:
        with contextlib.suppress(ImportError):
            hook(path)
            return True
    return False


def status_of(error: BaseException | None) -> int:
    if error is None:
        return 0
    if not isinstance(error, SystemExit):
        _report(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 0xFF
    with contextlib.suppress(Exception):
        print(error.code, file=sys.stderr)
    return 1


def _without_own_frames(error: BaseException) -> TracebackType | None:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    error.__traceback__ = traceback
    return traceback


def _report(error: BaseException) -> None:
    # Flush what the program printed, so that it comes before the traceback.
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    sys.last_type, sys.last_value = type(error), error
    sys.last_traceback = _without_own_frames(error)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except BaseException as failure:
        for each in (failure, error):
            sys.__excepthook__(type(each), each, _without_own_frames(each))


def _finish() -> int:
    """Waits for threads and runs atexit handlers. Finalising would too, but with a time limit."""
    status = 0
    try:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
    except BaseException as error:
        status = status_of(error)
    atexit._run_exitfuncs()
    return status


@contextlib.contextmanager
def _interruptible(enabled: bool) -> Iterator[None]:
    """Makes Ctrl-C a KeyboardInterrupt, and then leaves it to the interpreters that still run."""
    if enabled:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
