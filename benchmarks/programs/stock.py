"""What the peers that are written in Python have in common."""

import os
import warnings
from typing import Any

import numpy as np
import torch

# `pyplex python` gives all its interpreters one standard input, so each has a pipe of its own.
INTERPRETER = int(os.environ.get("PYPLEX_INTERPRETER", "0"))


def load_model(package: str) -> Any:
    from torch.package import PackageImporter

    warnings.filterwarnings("ignore", "TypedStorage")  # The importer warns about its own code.
    return PackageImporter(package).load_pickle("model", "model.pkl")


def to_input(array: np.ndarray) -> Any:
    return array.tolist() if array.dtype.kind == "U" else torch.from_numpy(array)


def to_array(output: Any) -> np.ndarray:
    return output.numpy() if isinstance(output, torch.Tensor) else np.array(output)


def serve_commands(worker: object) -> None:
    """Calls the method that each command names. One that returns nothing replies "ok"."""
    with open(int(os.environ["BENCHMARK_COMMAND_PIPES"].split()[INTERPRETER])) as commands:
        print("ready", flush=True)
        for line in commands:
            command, *arguments = line.rstrip("\n").split("\t")
            try:
                reply = getattr(worker, command)(*arguments)
            except Exception as error:
                # Other interpreters may keep the process alive, so raising alone would go unseen.
                print(f"failed: {error!r:.200}", flush=True)
                raise
            print("ok" if reply is None else reply, flush=True)
