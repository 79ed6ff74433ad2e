"""One run's options, and the things that it installs when it first needs them."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The targets are for this many cores, and each system has as many callers.
CORES = 2
# What `--without` can leave out: each needs something installed or compiled.
OPTIONAL_PEERS = (
    *("optimized", "onnxruntime", "openvino", "torch-compile", "free-threaded", "torchscript"),
    *("gunicorn", "litserve", "triton", "aarch64"),
)
# What `--systems` chooses from.
SYSTEMS = ("pyplex", "pyplex-python", "processes", "forked", "threads", *OPTIONAL_PEERS)


class BenchmarkError(Exception):
    """Something gave a wrong result or none, so the measure has no figures."""


class Unavailable(Exception):
    """A peer cannot take part. The table gives the reason in its place."""


@dataclass(frozen=True)
class Settings:
    build: Path
    base_python: str  # the environment under test; this code runs in a venv on top of it
    folder: Path  # for models and outputs; deleted when the run ends
    rounds: int
    seconds: float
    weights_mib: int
    without: Sequence[str] = ()
    systems: Sequence[str] = SYSTEMS
    _installed: dict[str, Path | Unavailable] = field(default_factory=dict)

    @property
    def long_rounds(self) -> int:
        """Half as many rounds, for the measures in which one round takes several seconds."""
        return (self.rounds + 1) // 2

    def chooses(self, system: str) -> bool:
        return system in self.systems

    def require_included(self, peer: str) -> None:
        if peer in SYSTEMS and not self.chooses(peer):
            raise Unavailable("not among `--systems`")
        if peer in self.without:
            raise Unavailable("left out with `--without`")

    def setup(self, what: str) -> Path:
        """Runs benchmarks/setup once for `what`, and returns its path. Raises Unavailable."""
        self.require_included(what.removeprefix("tls-"))
        if what not in self._installed:
            self._installed[what] = self._install(what)
        if isinstance(installed := self._installed[what], Unavailable):
            raise installed
        return installed

    def _install(self, what: str) -> Path | Unavailable:
        command = [str(ROOT / "benchmarks/setup"), what, self.base_python, str(self.build)]
        last = ""
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace"
        ) as script:
            assert script.stdout and script.stderr
            for line in script.stderr:
                sys.stderr.write(line)
                last = line.strip() or last
            path = script.stdout.read().strip()
        if script.returncode:
            return Unavailable(f"it did not install. The last message: {last.removeprefix('==> ')}")
        return Path(path)
