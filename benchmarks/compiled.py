"""The systems that compile a model first: pyplex with `pyplex optimize`, and its peers."""

import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import cache, systems, workers
from benchmarks.rounds import interleave
from benchmarks.settings import ROOT, Settings, Unavailable
from benchmarks.systems import System
from benchmarks.workloads import Workload

OPTIMIZED = "pyplex, optimised"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch-compile": "`torch.compile`"}
_TRIAL_ROUNDS = 5


def _convert(command: Sequence[object]) -> None:
    """Shows the command's output as progress. Raises Unavailable with its last line if it fails."""
    last = ""
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=workers.environment(),
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                sys.stderr.write(line)
                last = line.strip() or last
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise Unavailable(f"it cannot compile this model: {last}")


def _key(workload: Workload) -> list[str | Path]:
    return [cache.package_key(workload.package), workload.input]


def optimize(settings: Settings, workload: Workload) -> Workload:
    """The same workload after `pyplex optimize`. Raises Unavailable."""
    settings.require_included("optimized")
    program = settings.build / "bin/pyplex"
    bridges = sorted(path for path in (settings.build / "lib/pyplex").rglob("*") if path.is_file())

    def fill(folder: Path) -> None:
        command: list[object] = [program, "optimize", workload.package, "--input", workload.input]
        if workload.other_texts:
            np.save(folder / "other.npy", np.array(workload.other_texts))
            command += ["--example", folder / "other.npy"]
        _convert([*command, "--compute-threads=1", "--output", folder / "fast.pt"])

    key = [*_key(workload), *workload.other_texts, program, *bridges]
    folder = cache.folder(f"{workload.package.stem}-optimized", key, fill)
    return replace(workload, package=folder / "fast.pt")


def pyplex(settings: Settings, count: int) -> System:
    """It serves a workload from optimize()."""
    return replace(systems.pyplex(settings, count), name=OPTIMIZED)


@dataclass(eq=False)
class Peer(System):
    """A process for each caller, which has several set-ups until the fastest is chosen."""

    def tune(self, workload: Workload, settings: Settings) -> None:
        found = [set(filter(None, reply.split("\t"))) for reply in self.ask("set_ups")]
        if not (names := sorted(set.intersection(*found))):
            raise Unavailable("none of its set-ups runs this model")

        def turn(name: str) -> float:
            self.ask("use", name)
            rate = self.run(settings.seconds)
            self.check(workload)
            return rate

        trials = interleave(names, min(_TRIAL_ROUNDS, settings.rounds), turn)
        rates = {name: statistics.median(samples) for name, samples in trials.items()}
        best = max(names, key=rates.__getitem__)
        self.ask("keep", best)
        others = [f"{name}: {rates[name] / rates[best]:.2f}" for name in names if name != best]
        self.note += f", with {best}" + (f" ({'; '.join(others)} of that)" if others else "")


def peer(settings: Settings, count: int, which: str, workload: Workload) -> Peer:
    """`which` is a key of PEERS. Raises Unavailable."""
    settings.require_included(which)
    worker = ["-m", "benchmarks.programs.peer_worker", which, workload.network]
    if which == "torch-compile":
        variables = {
            "TORCHINDUCTOR_CACHE_DIR": str(cache.root() / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A pool of compilers would count as its memory.
        }
        return Peer(
            PEERS[which], count, [[sys.executable, *worker]] * count, 1, variables, "Inductor"
        )

    python = settings.setup(which)
    code = f"import importlib.metadata as m; print(m.version('{which}'))"
    version = subprocess.check_output([python, "-I", "-c", code], text=True).strip()
    programs = ROOT / "benchmarks/programs"

    def fill(folder: Path) -> None:
        export = [python, "-m", "benchmarks.programs.export", which, folder]
        _convert([*export, workload.package, workload.input, workload.network])

    key = [*_key(workload), version, programs / "export.py", programs / "networks.py"]
    folder = cache.folder(f"{workload.package.stem}-{which}", key, fill)
    return Peer(PEERS[which], count, [[python, *worker, folder]] * count, note=f"version {version}")
