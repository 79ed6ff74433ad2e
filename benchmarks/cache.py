"""Files that take minutes to make, kept from one run to the next."""

import fcntl
import hashlib
import os
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from benchmarks import machine


def root() -> Path:
    """The folder that benchmarks/setup installs into."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyplex/benchmark")


def package_key(package: Path) -> str:
    """Tells two packages apart by the checksums in their index, without reading the weights."""
    with zipfile.ZipFile(package) as archive:
        return repr(sorted((each.filename, each.CRC) for each in archive.infolist()))


def folder(name: str, key: Iterable[str | Path], fill: Callable[[Path], object]) -> Path:
    """Returns the folder `name`, after `fill` has put its files there if they are out of date.

    They depend on torch, the CPU and `key`, in which a path stands for the file's contents. Only
    the latest version of a folder is kept.
    """
    digest = hashlib.sha256()
    for part in (torch.__version__, machine.cpu_name(), *machine.cpu_features(), *key):
        contents = part.read_bytes() if isinstance(part, Path) else part.encode()
        digest.update(hashlib.sha256(contents).digest())
    path = root() / "models" / name
    stamp = path / ".key"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == digest.hexdigest()):
            print(f"==> Making {path}", file=sys.stderr)
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            fill(path)
            stamp.write_text(digest.hexdigest())
    return path
