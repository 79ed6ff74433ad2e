"""Estimates the share of the time for which another thread holds the GIL."""

from __future__ import annotations

import random
import resource
import sys
import threading
import time


def _times_blocked() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class Sampler:
    """Sleeps for random times. If it blocks a second time as it wakes, that was for the GIL."""

    def __init__(self) -> None:
        self._held = self._samples = 0
        self._is_done = False
        # So that it gets the GIL at once, and does not miss the rest of a long stretch of Python.
        sys.setswitchinterval(1e-5)
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def _sample(self) -> None:
        pauses = random.Random()
        while not self._is_done or not self._samples:
            before = _times_blocked()
            time.sleep(pauses.uniform(0.0005, 0.0025))
            self._held += _times_blocked() - before > 1
            self._samples += 1

    def finish(self) -> float:
        self._is_done = True
        self._thread.join()
        return self._held / self._samples
