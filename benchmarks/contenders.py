"""The ways to serve a model to N callers. A new peer is a worker program and a function here."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.settings import Settings
from benchmarks.workers import BenchmarkError, Worker
from benchmarks.workloads import Workload

_PYTHON_WORKER = [sys.executable, str(Path(__file__).with_name("python_worker.py"))]


class Contender:
    """Workers that act together. They run from entering it to leaving it."""

    def __init__(self, name: str, callers: int, commands: Sequence[Sequence[str]]) -> None:
        self.name = name
        self._callers = callers
        self._commands = commands
        self._workers: list[Worker] = []

    def __enter__(self) -> "Contender":
        try:
            self._workers.extend(Worker(command) for command in self._commands)
            self._replies()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.pop().close()

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def load(self, workload: Workload) -> None:
        self._ask("load", workload.package, workload.input)

    def run(self, seconds: float) -> float:
        """Returns the calls per second of all its callers together."""
        return sum(map(float, self._ask("run", seconds)))

    def check(self, workload: Workload) -> None:
        """Compares each caller's last output with stock Python's."""
        with tempfile.TemporaryDirectory() as folder:
            for index, worker in enumerate(self._workers):
                worker.send("save", Path(folder, f"{index}-"))
            self._replies()
            outputs = [np.load(path) for path in Path(folder).iterdir()]
        expected = workload.expected
        # Another number of compute threads sums in another order.
        tolerance = 1e-4 * np.abs(expected).max()
        right = sum(
            output.shape == expected.shape and np.allclose(output, expected, 0, tolerance)
            for output in outputs
        )
        if right != self._callers:
            raise BenchmarkError(f"{self.name}: {right} of {self._callers} outputs are right")

    def _ask(self, *words: object) -> list[str]:
        for worker in self._workers:
            worker.send(*words)
        return self._replies()

    def _replies(self) -> list[str]:
        return [worker.receive() for worker in self._workers]


def pyplex(settings: Settings, count: int) -> Contender:
    return Contender("pyplex", count, [[str(settings.pyplex_worker), str(count)]])


def python_threads(settings: Settings, count: int) -> Contender:
    return Contender("one Python with threads", count, [[*_PYTHON_WORKER, str(count)]])


def python_processes(settings: Settings, count: int) -> Contender:
    return Contender("independent processes", count, [[*_PYTHON_WORKER, "1"]] * count)
