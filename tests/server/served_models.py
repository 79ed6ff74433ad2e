"""The models that the tests serve. This file goes into their packages."""

import collections
import ctypes
import logging
import os
import sys
import time

import torch

Pair = collections.namedtuple("Pair", ["low", "high"])


def wait_at(gate):
    """Tells the test that it is here, and waits until the test lets it go."""
    with open(gate + ".reached", "w"):
        pass
    while not os.path.exists(gate):
        time.sleep(0.005)


class Scale(torch.nn.Module):
    def __init__(self, factor, weights=1):
        super().__init__()
        self.register_buffer("factor", torch.full((weights,), float(factor)))

    def forward(self, x, offset=None):
        return x * self.factor[0] if offset is None else x * self.factor[0] + offset


class Subtract(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if a.dim() > 2:
            raise ValueError("too many dimensions")
        return a - b


class SlowToLoad(Scale):
    def __setstate__(self, state):
        wait_at(os.environ["LOAD_GATE"])
        super().__setstate__(state)


class Methods(torch.nn.Module):
    """A configuration picks one of these."""

    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.5)
        self.calls = 0

    def echo(self, **inputs):
        return inputs

    def fail_on_gpu(self, driver: str, status: int):
        import ctypes

        ctypes.CDLL(driver).fakeSetStatus(0, status)
        raise RuntimeError("CUDA error")

    def drop(self, x):
        return self.dropout(x)

    def arguments(self, a, b=None, *, c=None):
        return {"a": a, "b": b, "c": c}

    def annotated(self, text: str, texts: list[str], blob: bytes, count: int = 1):
        return repr((text, texts, blob, count))

    def numbers(self, count: int = 0, scale: float = 0.0, flag: bool = False):
        return repr((count, scale, flag))

    def cube(self, cells: list[list[list[int]]]):
        return len(cells)

    def spread(self, *inputs):
        return inputs

    def result(self, kind: str):
        x = torch.arange(6.0).reshape(2, 3)
        return {
            "tuple": (x, None, x.t()),
            "named": Pair(x.min(), x.max()),
            "nested": {"a": {"b": x}, "c": (1, 2.5), "d": [[True], [False]]},
            "rows": [{"label": "cat", "score": 0.5}, {"label": "dog", "score": 1}],
            "large": torch.arange(50000.0),
            "complex": torch.tensor([1j]),
            "object": object(),
        }[kind]

    def gap(self, first, second):
        return second.data_ptr() - first.data_ptr(), first.data_ptr() % 64

    def fail(self, text: str):
        logging.getLogger("model").warning("about to fail on %s", text)
        if text == "exit":
            sys.exit(3)
        raise ValueError(text)

    def say(self, text: str):
        print(text, flush=True)
        print(text, file=sys.stderr, flush=True)
        return sys.stdin.read()

    def note(self, text: str):
        logging.getLogger("model").debug("%s", text)
        logging.getLogger("model").info("%s", text)
        return "noted"

    def zeros(self, size: int):
        return torch.zeros(size, dtype=torch.uint8)

    def hoard(self, size: int):
        self.hoarded = torch.ones(size, dtype=torch.uint8)
        return int(os.environ["PYPLEX_INTERPRETER"])

    def nap(self, seconds: float, gate: str = ""):
        time.sleep(seconds)
        if gate:
            wait_at(gate)
        return "rested"

    def move(self, folder: str):
        os.chdir(folder)
        return os.getcwd()

    def leave_a_child(self, gate: str):
        if os.fork() == 0:
            wait_at(gate)
            os._exit(0)
        return "forked"

    def rows(self, x, factor: int = 2):
        if (x < 0).any():
            x.zero_()
            raise ValueError("a negative input")
        while x.isinf().any():
            time.sleep(0.005)
        return {"y": x * factor, "batch": [len(x)] * len(x)}

    def shout(self, texts: list[str]):
        return {"loud": [text.upper() for text in texts], "batch": [len(texts)] * len(texts)}

    def each_row(self, x):
        return tuple(x)

    def layers_first(self, x):
        """Like the state of an LSTM with two layers."""
        return torch.stack([x, -x])

    def total(self, x):
        return x.sum()

    def count(self, x):
        self.calls += 1
        return self.calls

    def wait(self, gate: str, ballast=None):
        wait_at(gate)
        return "passed"

    def block(self, fifo: str):
        """Waits in a system call, where no deadline can interrupt it."""
        if fifo:
            # A bare descriptor would leak, since the interruption comes as soon as this returns.
            open(fifo, "rb").close()
        return "free"

    def crash(self, kind: str):
        ctypes.string_at(1) if kind == "read" else ctypes.CDLL(None).abort()

    def versions(self):
        return {"torch": str(torch.__version__), "process": os.getpid()}

    def end_a_child(self):
        child = os.fork()
        if child == 0:
            time.sleep(600)
        time.sleep(0.1)
        os.kill(child, 15)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
