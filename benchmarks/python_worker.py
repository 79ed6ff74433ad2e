"""Usage: python_worker.py THREADS. Stock Python as a worker: see workers.py."""

import sys
import threading
import time
import warnings
from typing import Any

import numpy as np
import torch
from torch.package import PackageImporter


class Server:
    def __init__(self, threads: int) -> None:
        self._outputs: list[Any] = [None] * threads
        self._rates = [0.0] * threads

    def load(self, package: str, input_file: str) -> str:
        self._model = PackageImporter(package).load_pickle("model", "model.pkl")
        self._input = torch.from_numpy(np.load(input_file))
        self._call_for(0, 0)
        return "ok"

    def run(self, seconds: str) -> float:
        self._outputs = [None] * len(self._outputs)
        others = [
            threading.Thread(target=self._call_for, args=(index, float(seconds)))
            for index in range(1, len(self._outputs))
        ]
        for thread in others:
            thread.start()
        self._call_for(0, float(seconds))
        for thread in others:
            thread.join()
        return sum(self._rates)

    def save(self, prefix: str) -> str:
        for index, output in enumerate(self._outputs):
            np.save(f"{prefix}{index}.npy", output.numpy())
        return "ok"

    def _call_for(self, index: int, seconds: float) -> None:
        model, example, calls = self._model, self._input.clone(), 0
        start = time.perf_counter()
        with torch.no_grad():
            while True:
                output = model(example)
                calls += 1
                if (elapsed := time.perf_counter() - start) >= seconds:
                    break
        self._outputs[index], self._rates[index] = output, calls / elapsed


def main(threads: str) -> None:
    warnings.filterwarnings("ignore", "TypedStorage")  # The importer warns about its own code.
    server = Server(int(threads))
    print("ready", flush=True)
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split("\t")
        print(getattr(server, command)(*arguments), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
