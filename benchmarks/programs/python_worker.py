"""Usage: python_worker.py THREADS MODELS. Plain Python as a worker: see benchmarks/workers.py."""

import ctypes
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from benchmarks.programs import stock


class Threads:
    """The first caller is the main thread. The callers take the copies of the model in turn."""

    def __init__(self, threads: int, copies: int) -> None:
        self._copies = copies
        self._models: list[Any] = []
        self._outputs: list[Any] = [None] * threads
        self._others = ThreadPoolExecutor(max(1, threads - 1))

    def load(self, package: str) -> None:
        self._models = [stock.load_model(package) for _ in range(self._copies)]

    def unload(self) -> None:
        self._models = []
        gc.collect()
        # Give freed pages back, so that the next load pays for page faults as a first one does.
        ctypes.CDLL(None).malloc_trim(0)

    def warm(self, input_file: str) -> None:
        self._input = np.load(input_file)
        for index in range(self._copies):
            self._call_for(index, 0)

    def run(self, seconds: str) -> float:
        self._outputs = [None] * len(self._outputs)
        others = [
            self._others.submit(self._call_for, index, float(seconds))
            for index in range(1, len(self._outputs))
        ]
        return self._call_for(0, float(seconds)) + sum(other.result() for other in others)

    def save(self, prefix: str) -> None:
        for index, output in enumerate(self._outputs):
            np.save(f"{prefix}{stock.INTERPRETER}-{index}.npy", stock.to_array(output))

    def _example(self) -> Any:
        return stock.to_input(self._input.copy())

    def _call_for(self, index: int, seconds: float) -> float:
        model, example = self._models[index % self._copies], self._example()
        calls = 0
        with torch.no_grad():
            start = time.perf_counter()
            while True:
                output = model(example)
                calls += 1
                if (elapsed := time.perf_counter() - start) >= seconds:
                    break
        self._outputs[index] = output
        return calls / elapsed


if __name__ == "__main__":
    stock.serve_commands(Threads(*map(int, sys.argv[1:])))
