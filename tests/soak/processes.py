"""Watching another process, and talking to a host program."""

import json
import os
import select
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from harness import PATIENCE, PYPLEX

MIB = 1 << 20


class Usage(NamedTuple):
    # Files are left out, since the kernel may drop their pages at any time.
    memory: int
    mappings: int
    descriptors: int
    threads: int

    @classmethod
    def of(cls, pid):
        folder = Path(f"/proc/{pid}")
        lines = (folder / "status").read_text().splitlines()
        status = {line.partition(":")[0]: line.split()[1:] for line in lines}
        return cls(
            sum(int(status[name][0]) for name in ("RssAnon", "RssShmem", "VmSwap")) * 1024,
            (folder / "maps").read_bytes().count(b"\n"),
            len(os.listdir(folder / "fd")),
            int(status["Threads"][0]),
        )

    def __str__(self):
        return (
            f"{self.memory / MIB:.1f} MiB, {self.mappings} mappings, "
            f"{self.descriptors} descriptors, {self.threads} threads"
        )


def cpu_seconds(pid):
    """Of all its threads, also those that have ended. The clock is clock_getcpuclockid's."""
    return time.clock_gettime(~pid << 3 | 2)


class Host:
    """A program of this folder, which answers each line with a line of JSON."""

    def __init__(self, name, *arguments):
        self.process = subprocess.Popen(
            [PYPLEX.with_name(name), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.process.stdin.close()
                assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
            self.process.wait()

    def ask(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"it hangs in {words}"
        answer = self.process.stdout.readline()
        assert answer, f"it ended with status {self.process.wait()} in {words}"
        return json.loads(answer)
