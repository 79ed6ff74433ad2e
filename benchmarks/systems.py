"""The ways to serve a model to N callers. A new peer is a worker program and a function here."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from benchmarks.settings import CORES, BenchmarkError, Settings, Unavailable
from benchmarks.workers import THREAD_VARIABLES, Worker
from benchmarks.workloads import Workload

_PYTHON_WORKER = ["-m", "benchmarks.programs.python_worker"]


@dataclass(eq=False)
class System:
    """One way to serve a model. As a context manager, it starts and stops its worker processes."""

    name: str
    callers: int
    commands: Sequence[Sequence[object]]
    listeners: int = 1  # see Worker
    variables: Mapping[str, str | None] = field(default_factory=dict)
    note: str = ""  # how it differs from the others
    _workers: list[Worker] = field(default_factory=list)

    def __enter__(self) -> "System":
        try:
            for command in self.commands:
                self._workers.append(Worker(command, self.listeners, self.variables))
            self._replies()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close_input()
        while self._workers:
            self._workers.pop().close()

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def prepare(self, workload: Workload) -> None:
        self.ask("load", workload.package)
        self.ask("warm", workload.input)

    def tune(self, workload: Workload, settings: Settings) -> None:
        """Chooses among its set-ups, if it has several, while the other systems are idle."""

    def run(self, seconds: float) -> float:
        """Returns the calls per second of all its callers together."""
        return sum(map(float, self.ask("run", seconds)))

    def check(self, workload: Workload) -> None:
        """Compares each caller's last output with stock Python's."""
        with tempfile.TemporaryDirectory() as folder:
            for index, worker in enumerate(self._workers):
                worker.send("save", Path(folder, f"{index}-"))
            self._replies()
            right = sum(workload.is_right(_read(path)) for path in Path(folder).iterdir())
        if right != self.callers:
            raise BenchmarkError(f"{self.name}: {right} of {self.callers} outputs are right")

    def ask(self, *words: object) -> list[str]:
        for worker in self._workers:
            worker.send(*words)
        return self._replies()

    def _replies(self) -> list[str]:
        return [reply for worker in self._workers for reply in worker.receive()]


def _read(path: Path) -> np.ndarray:
    return torch.load(path).numpy() if path.suffix == ".pt" else np.load(path)


@contextlib.contextmanager
def serving(pairs: Sequence[tuple[System, Workload]]) -> Iterator[None]:
    """Starts and prepares systems, and later stops them, several at a time."""

    def start(system: System, workload: Workload) -> None:
        system.__enter__().prepare(workload)

    try:
        with ThreadPoolExecutor(CORES) as pool:
            for started in [pool.submit(start, *pair) for pair in pairs]:
                started.result()
        yield
    finally:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(System.__exit__, (system for system, _ in pairs)))


@functools.cache
def describe_python(python: Path) -> str:
    code = (
        "import importlib.metadata as m, platform, sys; "
        "print(f'Python {platform.python_version()}{sys.abiflags}, torch', m.version('torch'))"
    )
    return subprocess.check_output([python, "-I", "-c", code], text=True).strip()


def pyplex(settings: Settings, count: int) -> System:
    program = settings.build / "benchmarks/pyplex_worker"
    return System("pyplex, called from C++", count, [[program, count]])


def pyplex_sessions(settings: Settings, count: int, sessions: int) -> System:
    command = [settings.build / "benchmarks/pyplex_worker", count, sessions]
    name = f"{count} interpreter{'s' * (count > 1)}, {sessions} sessions"
    return System(name, count * sessions, [command])


def pyplex_with_defaults(settings: Settings, deadline: bool) -> System:
    """One caller and one interpreter, which by default has a compute thread for each core."""
    command = [
        settings.build / "benchmarks/pyplex_worker",
        1,
        "deadline" if deadline else "defaults",
    ]
    name = f"pyplex, with {'a deadline' if deadline else 'the defaults'}"
    return System(name, 1, [command], variables=dict.fromkeys(THREAD_VARIABLES))


def pyplex_python(settings: Settings, count: int) -> System:
    command = [settings.build / "bin/pyplex", "python", "-n", count, "--compute-threads=1"]
    return System("`pyplex python`", count, [[*command, *_PYTHON_WORKER, 1, 1]], count)


def python_threads(settings: Settings, count: int) -> System:
    command = [sys.executable, *_PYTHON_WORKER, count, 1]
    return System("one Python with threads", count, [command])


def python_processes(settings: Settings, count: int) -> System:
    command = [sys.executable, *_PYTHON_WORKER, 1, 1]
    return System("independent processes", count, [command] * count)


def forked_pool(settings: Settings, count: int, shared: bool) -> System:
    command = [sys.executable, "-m", "benchmarks.programs.forked_pool", count]
    name = f"forked, over {'shared memory' if shared else 'pipes'}"
    return System(name, count, [[*command, "shared" if shared else "pipes"]])


def free_threaded(settings: Settings, count: int, name: str, copies: int) -> System:
    python = settings.setup("free-threaded")
    return System(
        name,
        count,
        [[python, *_PYTHON_WORKER, count, copies]],
        variables={"PYTHON_GIL": "0"},  # Else an extension module could turn the GIL back on.
        note=f"another build: {describe_python(python)} from PyPI",
    )


def torchscript(settings: Settings, count: int, name: str) -> System:
    """Raises Unavailable, before compiling the worker, if torch cannot make TorchScript files."""
    settings.require_included("torchscript")
    needed = ("script", "trace", "save")
    if missing := [f"`torch.jit.{each}`" for each in needed if not hasattr(torch.jit, each)]:
        raise Unavailable(f"torch {torch.__version__} lacks {', '.join(missing)}")
    return System(name, count, [[settings.setup("torchscript"), count]])
