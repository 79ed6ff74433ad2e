"""Usage: forked_pool.py WORKERS pipes|shared. A pool of forked workers: see benchmarks/workers.py.

The parent loads the model and then forks, so the weights exist once. One thread of the parent
stands for all the callers: it sends a worker its next input as soon as it has the last output.
"""

import gc
import mmap
import multiprocessing
import pickle
import select
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from benchmarks.programs import stock

_FORK = multiprocessing.get_context("fork")


class Pipes:
    """One end of a channel for arrays, which go through a pipe."""

    def __init__(self, incoming: Connection, outgoing: Connection) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, array: np.ndarray) -> None:
        # For a small array, this takes a fraction of the time of pickling the array itself.
        self.outgoing.send_bytes(pickle.dumps((array.shape, array.dtype.str, bytearray(array))))

    def receive(self) -> np.ndarray:
        return np.ndarray(*pickle.loads(self.incoming.recv_bytes()))


class SharedMemory(Pipes):
    """The sender copies an array into shared memory, and the receiver uses it there."""

    def __init__(self, pipes: Pipes, inbox: mmap.mmap, outbox: mmap.mmap) -> None:
        super().__init__(pipes.incoming, pipes.outgoing)
        self._inbox, self._outbox = inbox, outbox

    def send(self, array: np.ndarray) -> None:
        np.ndarray(array.shape, array.dtype, self._outbox)[...] = array
        self.outgoing.send_bytes(pickle.dumps((array.shape, array.dtype.str)))

    def receive(self) -> np.ndarray:
        shape, dtype = pickle.loads(self.incoming.recv_bytes())
        return np.ndarray(shape, dtype, self._inbox)


def _channel(shared_bytes: int) -> tuple[Pipes, Pipes]:
    down, up = _FORK.Pipe(duplex=False), _FORK.Pipe(duplex=False)
    near, far = Pipes(up[0], down[1]), Pipes(down[0], up[1])
    if not shared_bytes:
        return near, far
    first, second = mmap.mmap(-1, shared_bytes), mmap.mmap(-1, shared_bytes)
    return SharedMemory(near, first, second), SharedMemory(far, second, first)


def _work(model: Any, channel: Pipes, parents_ends: list[Pipes]) -> None:
    for end in parents_ends:
        end.outgoing.close()
    with torch.no_grad():
        while True:
            try:
                example = channel.receive()
            except EOFError:
                return
            channel.send(stock.to_array(model(stock.to_input(example))))


class Pool:
    def __init__(self, workers: int, shared: bool) -> None:
        self._workers, self._shared = workers, shared
        self._channels: list[Pipes] = []
        self._outputs: list[np.ndarray] = []

    def load(self, package: str) -> None:
        self._model = stock.load_model(package)

    def warm(self, input_file: str) -> None:
        self._input = np.load(input_file)
        with torch.no_grad():
            output = stock.to_array(self._model(stock.to_input(self._input)))
        gc.freeze()  # Else each worker's collector would copy every page of objects.
        for _ in range(self._workers):
            near, far = _channel(max(self._input.nbytes, output.nbytes) if self._shared else 0)
            self._channels.append(near)
            _FORK.Process(
                target=_work, args=(self._model, far, self._channels), daemon=True
            ).start()
            far.outgoing.close()
        self.run("0")

    def run(self, seconds: str) -> float:
        duration, example, rate = float(seconds), self._input, 0.0
        busy = {channel.incoming.fileno(): channel for channel in self._channels}
        calls = dict.fromkeys(busy, 0)
        self._outputs = []
        start = time.perf_counter()
        for channel in self._channels:
            channel.send(example)
        while busy:
            for ready in select.select(busy, [], [])[0] if len(busy) > 1 else list(busy):
                output = busy[ready].receive()
                calls[ready] += 1
                if (elapsed := time.perf_counter() - start) < duration:
                    busy[ready].send(example)
                else:
                    del busy[ready]
                    self._outputs.append(output)
                    rate += calls[ready] / elapsed
        return rate

    def save(self, prefix: str) -> None:
        for index, output in enumerate(self._outputs):
            np.save(f"{prefix}{index}.npy", output)


if __name__ == "__main__":
    stock.serve_commands(Pool(int(sys.argv[1]), sys.argv[2] == "shared"))
