"""A worker is a process that serves a model to its own callers, and obeys these commands.

Each command is a line, with a tab before its argument, and gets one line back: "ok", unless it says
otherwise here. A worker first prints "ready", once torch is imported, and exits at the end of its
input.

  load PACKAGE   loads the model wherever it will run
  warm INPUT     reads the input, and calls the model once wherever it will run
  run SECONDS    every caller calls the model for that long; replies with calls per second
  save PREFIX    saves each caller's last output in a file whose name starts so
  unload         frees the model; only the workers whose loading is timed have this
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from benchmarks.settings import ROOT, BenchmarkError

# One compute thread for each caller, in every system.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def environment() -> dict[str, str]:
    return {
        **os.environ,
        **dict.fromkeys(THREAD_VARIABLES, "1"),
        "TOKENIZERS_PARALLELISM": "false",
        # Neither peer is to report on its use to its maker.
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "PYPLEX_PYTHON": sys.executable,
        "PYTHONPATH": str(ROOT),
    }


class Worker:
    """A worker process, in which `listeners` interpreters read commands.

    Each has a pipe of its own, and replies to every command. A variable that is None is unset.
    """

    def __init__(
        self, command: Sequence[object], listeners: int, variables: Mapping[str, str | None]
    ) -> None:
        words = list(map(str, command))
        self._command = " ".join(words)
        readers, writers = zip(*(os.pipe() for _ in range(listeners)), strict=True)
        pipes = {"BENCHMARK_COMMAND_PIPES": " ".join(map(str, readers))}
        self._inputs = [os.fdopen(writer, "w") for writer in writers]
        variables = {**environment(), **variables, **pipes}
        try:
            self._process = subprocess.Popen(
                words,
                stdin=readers[0],
                stdout=subprocess.PIPE,
                pass_fds=readers,
                text=True,
                env={name: value for name, value in variables.items() if value is not None},
            )
        finally:
            for reader in readers:
                os.close(reader)
        assert self._process.stdout
        self._replies = self._process.stdout
        self.pid = self._process.pid

    def send(self, *words: object) -> None:
        for pipe in self._inputs:
            # receive() reports a worker that has died.
            with contextlib.suppress(BrokenPipeError):
                print(*words, sep="\t", file=pipe, flush=True)

    def receive(self) -> list[str]:
        replies = []
        for _ in self._inputs:
            if not (reply := self._replies.readline()):
                raise BenchmarkError(f"{self._command} ended with status {self._process.wait()}")
            if reply.startswith("failed"):
                raise BenchmarkError(f"{self._command} {reply.strip()}")
            replies.append(reply.strip())
        return replies

    def close_input(self) -> None:
        for pipe in self._inputs:
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def close(self) -> None:
        self.close_input()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._replies.close()
