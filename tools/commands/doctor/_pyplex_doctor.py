"""What `pyplex doctor` finds out inside an interpreter, and the advice that follows from it."""

from __future__ import annotations

import importlib.util
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any, NamedTuple

Facts = dict[str, Any]
Finding = tuple[str, str]  # "error" or "warning", and what to do

# The GPUs of Jetson boards. As in torch's own table, they run only code that was built for them.
_JETSONS = {53: "Nano", 62: "TX2", 72: "Xavier", 87: "Orin", 110: "Thor"}
# From this CUDA on, Xavier and Orin also run the code of their generation's other GPUs.
_UNIFIED_ARM_CUDA = (13, 2)


def describe_python() -> Facts:
    return {
        "executable": sys.executable,
        "version": platform.python_version(),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    }


def describe_torch() -> Facts | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    # In older versions of torch, get_arch_list() is empty unless a GPU already works.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    return {
        "version": str(torch.__version__),
        "path": torch.__path__[0],
        "cpu_kernels": _setting(torch, r"CPU capability usage: (.+)"),
        "blas": _setting(torch, r"BLAS_INFO=(\w+)"),
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "gpu_architectures": (flags or "").split(),
    }


def _setting(torch: Any, pattern: str) -> str | None:
    found = re.search(pattern, torch.__config__.show())
    return found[1] if found else None


def advise(torch: Facts | None, driver: Facts | None) -> list[Finding]:
    findings = []
    for module, need in (("torch", "no model can load"), ("numpy", "Tensor.numpy() fails")):
        if importlib.util.find_spec(module) is None:
            remedy = f"Install it: {sys.executable} -m pip install {module}"
            findings.append(("warning", f"{module} is not installed, so {need}. {remedy}"))
    if torch and driver and driver["devices"]:
        findings += _advise_on_gpus(torch, driver)
    return findings


def _advise_on_gpus(torch: Facts, driver: Facts) -> Iterator[Finding]:
    name = f"torch {torch['version']}"
    if not torch["cuda"]:
        yield "warning", f"{name} is built without CUDA. To use the GPU, install a CUDA build"
        return
    cuda = _numbers(torch["cuda"])
    if cuda[0] > _numbers(driver["cuda"])[0]:
        yield (
            "error",
            f"{name} needs a driver for CUDA {cuda[0]}, and this one is for CUDA {driver['cuda']}. "
            "Update the NVIDIA driver, or install a torch that is built for an older CUDA",
        )
    targets = [target for flag in torch["gpu_architectures"] if (target := _Target.parse(flag))]
    for index, device in enumerate(driver["devices"]):
        capability = device["compute_capability"]
        major, minor = _numbers(capability)
        number = 10 * major + minor
        usable = [target for target in targets if target.runs_on(number, cuda)]
        if not targets or any(not target.is_ptx for target in usable):
            continue
        lack = (
            f"{name} has no kernels for GPU {index}, {device['name']}, whose compute capability is "
            f"{capability}. It is built for {' '.join(torch['gpu_architectures'])}."
        )
        if usable and cuda > _numbers(driver["cuda"]):
            usable = []
            lack += (
                f" Its PTX is for CUDA {torch['cuda']}, which a driver for CUDA {driver['cuda']} "
                "refuses to compile. A newer NVIDIA driver would."
            )
        elif usable:
            lack += " The driver compiles them from PTX on first use, which is slow."
        source = (
            f"NVIDIA's build of torch for Jetson {_JETSONS[number]} and your JetPack"
            if number in _JETSONS
            else f"a build of torch that lists sm_{number}"
        )
        remedy = f"Install {source}, or build torch with TORCH_CUDA_ARCH_LIST={capability}"
        yield "warning" if usable else "error", f"{lack} {remedy}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


class _Target(NamedTuple):
    """One of nvcc's targets, such as sm_90a or compute_120."""

    is_ptx: bool
    number: int
    suffix: str  # "a" for exactly that GPU, "f" for its family

    @classmethod
    def parse(cls, flag: str) -> _Target | None:
        found = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", flag)
        if not found:
            return None
        number = 110 if found[2] == "101" else int(found[2])  # CUDA 13 renamed sm_101
        return cls(found[1] == "compute", number, found[3])

    def runs_on(self, device: int, cuda: tuple[int, ...]) -> bool:
        device = 110 if device == 101 else device
        if device == self.number:
            return True
        if device < self.number or self.suffix == "a":
            return False
        if self.is_ptx and not self.suffix:
            return True
        needs_own_build = device in _JETSONS and (device < 70 or cuda < _UNIFIED_ARM_CUDA)
        return (
            device // 10 == self.number // 10
            and not needs_own_build
            and self.number not in _JETSONS
        )
