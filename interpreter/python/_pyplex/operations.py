"""What the runtime does in an interpreter. It calls these functions by name."""

from __future__ import annotations

import builtins
import importlib
import operator
import sys

# Before Python 3.13, whichever thread first imports threading is taken for the main one, and
# finalising waits for it. So that must happen now, and not later on one of the host's threads.
import threading  # noqa: F401

import _pyplex_native

from _pyplex import (  # noqa: F401  (an interruption cannot wait for an import)
    errors,
    interrupts,
    model_settings,
    torch_watcher,
)
from _pyplex.modules import register_function, register_source  # noqa: F401
from _pyplex.process import protect_host  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

torch_watcher.watch()

get_attribute = builtins.getattr
has_attribute = builtins.hasattr
set_attribute = builtins.setattr
get_item = operator.getitem
represent = builtins.repr
import_module = importlib.import_module


def identity(value: object) -> object:
    return value


def get_global(module: str, name: str) -> object:
    """Do what `from module import name` does, which may import a submodule."""
    return getattr(__import__(module, fromlist=[name]), name)


def execute(code: str) -> None:
    exec(compile(code, "<string>", "exec", dont_inherit=True), vars(sys.modules["__main__"]))


def evaluate(expression: str) -> object:
    code = compile(expression.strip(), "<string>", "eval", dont_inherit=True)
    return eval(code, vars(sys.modules["__main__"]))


def iterate(iterable: Iterable[object], gradients: bool, only_iterators: bool) -> Iterator[object]:
    """Start a stream. The thread is the stream's own, so its gradient mode can stay set."""
    _pyplex_native.apply_gradient_mode(gradients)
    if isinstance(iterable, (str, bytes)) or (only_iterators and not hasattr(iterable, "__next__")):
        return iter([iterable])
    return iter(iterable)


def next_item(iterator: Iterator[object]) -> tuple[object, ...]:
    """Return the next item in a tuple, or close the iterator and return an empty tuple."""
    _pyplex_native.apply_gradient_mode(None)  # another call may have imported torch since
    for item in iterator:
        return (item,)
    close_iterator(iterator)
    return ()


def close_iterator(iterator: object) -> None:
    if hasattr(iterator, "close"):
        _pyplex_native.apply_gradient_mode(None)
        iterator.close()


def put_settings_in_force(model: int, joins: bool) -> bool:
    if joins:
        return model_settings.join(model)
    model_settings.switch(model)
    return True


def import_at_start(name: str) -> None:
    """Import a module before the interpreter serves.

    Torch's objects live as long as the interpreter, and make a full collection take 0.1 s. So the
    collector neither runs while they are made, nor looks at them again until the end.
    """
    if name != "torch" or name in sys.modules:
        importlib.import_module(name)
        return
    import atexit
    import gc

    atexit.register(gc.unfreeze)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module(name)
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


def prepend_path(folders: list[str]) -> None:
    sys.path[:0] = folders


def load_operators(path: str) -> None:
    import torch

    torch.ops.load_library(path)


def forward_logs(send: Callable[[int, str, str], object], level: int) -> None:
    """Send the root logger's records, and warnings, to the host."""
    import logging

    class HostHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            try:
                text = self.format(record).rstrip("\n")
                send(record.levelno, record.name, text.encode("utf-8", "replace").decode())
            except Exception:
                self.handleError(record)

    handler = HostHandler()
    handler.addFilter(lambda record: record.levelno >= level or record.name == "py.warnings")
    logging.getLogger("py.warnings").setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    logging.root.setLevel(level)
    logging.captureWarnings(True)
