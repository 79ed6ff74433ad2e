"""A worker is a process that serves a model to its own threads, and obeys these commands.

Each command is a line of words with tabs between them, and gets one line back. A worker first
prints "ready", once torch is imported, and exits at the end of its input.

  load PACKAGE INPUT   loads the model wherever it will run, calls it once there, and replies "ok"
  run SECONDS          every thread calls the model for that long; replies with calls per second
  save PREFIX          saves each thread's last output as PREFIX<number>.npy, and replies "ok"
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence

# One compute thread for each caller, in every contender.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class BenchmarkError(Exception):
    pass


class Worker:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = " ".join(command)
        environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, "1"),
            "PYPLEX_PYTHON": sys.executable,
        }
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        assert self._process.stdin and self._process.stdout
        self._commands, self._replies = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    def send(self, *words: object) -> None:
        # If it has died, receive() says so.
        with contextlib.suppress(BrokenPipeError):
            print(*words, sep="\t", file=self._commands, flush=True)

    def receive(self) -> str:
        if reply := self._replies.readline():
            return reply.strip()
        raise BenchmarkError(f"{self._command} ended with status {self._process.wait()}")

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._commands.close()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._replies.close()
