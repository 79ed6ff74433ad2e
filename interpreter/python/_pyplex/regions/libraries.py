"""Loads an optimised file's native code from memory, and unloads it with its last user."""

from __future__ import annotations

import _ctypes
import ctypes
import itertools
import os
import platform
import sys
from collections.abc import Callable

import torch

from ..archives import when_dropped

SUPPORT_LIBRARY = "support.so"
_MFD_CLOEXEC = 1
_serial_numbers = itertools.count()


def this_platform() -> dict[str, str]:
    """Everything that compiled code and recorded facts depend on. Any difference runs eagerly."""
    return {
        "architecture": platform.machine(),
        "instruction set": instruction_set(),
        "torch": f"{torch.__version__} ({torch.version.git_version[:12]})",
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
    }


def instruction_set() -> str:
    """The one that torch found, or that ATEN_CPU_CAPABILITY chose. Every Arm server has NEON."""
    if platform.machine() == "aarch64":
        return "NEON"
    backend = getattr(torch.backends, "cpu", None)
    return str(backend.get_cpu_capability()) if backend else "unknown"


def can_run(needed: dict[str, str]) -> str:
    """Says what differs from the platform that a file needs, or returns an empty string."""
    here = this_platform()
    if (needed["instruction set"], here["instruction set"]) == ("AVX2", "AVX512"):
        here["instruction set"] = "AVX2"
    differences = (
        f"it was compiled for {name} {needed[name]}, and this is {here[name]}"
        for name in here
        if needed[name] != here[name]
    )
    return next(differences, "")


def _load(name: str, code: bytes) -> ctypes.PyDLL:
    """Raises OSError."""
    # conda's Python has no os.memfd_create.
    fd = ctypes.CDLL(None, use_errno=True).memfd_create(f"pyplex-{name}".encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(fd, "wb") as file:
        file.write(code)
        file.flush()
        # dlopen knows a library by its path, and descriptors are reused. So each load spells the
        # path in a way of its own.
        spelling = f"{next(_serial_numbers):b}".replace("0", "/").replace("1", "./")
        return ctypes.PyDLL(f"/proc/self/fd/{spelling}{file.fileno()}")


class Support:
    """The library behind interpreter/region_abi.h."""

    def __init__(self, code: bytes) -> None:
        self.library = _load(SUPPORT_LIBRARY, code)
        self.library.pyplexRegionSupport.restype = ctypes.c_void_p
        self.library.pyplexOpenGraph.restype = ctypes.c_void_p
        self.address: int = self.library.pyplexRegionSupport()
        when_dropped(self, _ctypes.dlclose, self.library._handle)


class Graph:
    """One library from AOTInductor. Raises OSError."""

    def __init__(self, support: Support, name: str, code: bytes, device: str) -> None:
        handle = _load(name, code)._handle
        address = support.library.pyplexOpenGraph(ctypes.c_void_p(handle), device.encode())
        when_dropped(self, _close_graph, support, address, handle)
        if address is None:
            raise OSError(f"{name} could not start on {device}")
        self.address: int = address


def _close_graph(support: Support, address: int | None, handle: int) -> None:
    support.library.pyplexCloseGraph(ctypes.c_void_p(address))
    _ctypes.dlclose(handle)


class Libraries:
    """One file's. A graph is loaded when a call first needs it."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.support = Support(read(SUPPORT_LIBRARY))
        self._read = read
        self._graphs: dict[str, Graph] = {}

    def graph(self, name: str, device: str) -> Graph:
        if name not in self._graphs:
            self._graphs.setdefault(name, Graph(self.support, name, self._read(name), device))
        return self._graphs[name]
