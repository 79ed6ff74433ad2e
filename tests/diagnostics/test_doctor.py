import json
import os
import platform
import re
import resource
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tools.commands.doctor._pyplex_doctor import advise

# All that the doctor asks of torch.
FAKE_TORCH = """
from types import SimpleNamespace
__version__ = "2.9.0"
version = SimpleNamespace(cuda="12.6", hip=None)
_C = SimpleNamespace(_cuda_getArchFlags=lambda: "sm_80 sm_90")
__config__ = SimpleNamespace(show=lambda: "")
"""


@pytest.fixture
def doctor(pyplex, fixtures, tmp_path):
    """Runs it with a stand-in for torch, and one for the GPU driver."""

    def doctor(*arguments, torch=FAKE_TORCH, driver="100 12060 0 0", **options):
        Path("torch").mkdir(exist_ok=True)
        Path("torch/__init__.py").write_text(torch)
        changes = {"PYTHONPATH": tmp_path, "LD_LIBRARY_PATH": fixtures, "FAKE_CUDA": driver}
        output = pyplex("doctor", *arguments, env=os.environ | changes, **options).stdout
        return json.loads(output) if "--json" in arguments else " ".join(output.split())

    return doctor


def errors(report):
    return [finding["message"] for finding in report["findings"] if finding["severity"] == "error"]


def test_reports_the_real_environment(pyplex):
    report = json.loads(pyplex("doctor", "--json", "--python", sys.executable).stdout)
    assert errors(report) == []
    assert report["python"]["version"] == platform.python_version()
    assert report["torch"]["version"].partition("+")[0] == version("torch").partition("+")[0]
    assert report["system"]["page_size"] == resource.getpagesize()
    assert report["system"]["glibc"] == platform.libc_ver()[1]
    assert 1 <= report["cpu"]["usable_cores"] <= len(os.sched_getaffinity(0))

    flags = Path("/proc/cpuinfo").read_text().split()
    kernel_names = {"lse": ["atomics"], "fp16": ["asimdhp"], "dotprod": ["asimddp"]}
    kernel_names |= {"pac": ["paca"], "avx512": ["avx512f"], "amx": ["amx_tile"]}
    kernel_names |= {"bf16": ["bf16", "avx512_bf16"]}
    for feature, is_present in report["cpu"]["features"].items():
        assert is_present == any(name in flags for name in kernel_names.get(feature, [feature]))

    reasons = {Path(each["path"]).name: each["shared_because"] for each in report["libraries"]}
    assert reasons["libc.so.6"] == "part of glibc"
    assert reasons["libtorch_cpu.so"] is None
    assert "an OpenMP runtime" in reasons.values()

    cost = report["interpreter_cost"]
    assert cost["measured"]
    assert cost["memory_bytes"] > 30 << 20
    limits = {limit["name"]: limit for limit in report["limits"]}
    mappings = limits["vm.max_map_count"]
    assert mappings["value"] == int(Path("/proc/sys/vm/max_map_count").read_text())
    assert mappings["interpreters"] == pytest.approx(mappings["value"] / cost["mappings"], rel=0.05)
    rooms = [limit["interpreters"] for limit in limits.values() if limit["interpreters"]]
    assert report["interpreters_that_fit"] == min(rooms)


def test_text_for_a_healthy_machine(doctor):
    text = doctor("--all", driver="0 12060 9 0")
    assert "1 device, with a driver for CUDA 12.6 Fake 0, compute capability 9.0, 8 GiB" in text
    assert "CUDA 12.6 built for sm_80, sm_90" in text
    assert re.search(r"Shared .*part of glibc: .*/libc.so.6.* Private .*/libpython3", text)
    assert re.search(r"Room for \d+ interpreters", text)
    assert " error " not in text


def test_says_what_to_raise_for_too_many(doctor):
    (error,) = errors(doctor("--json", "-n", "100000000", status=1))
    assert "no room for 100000000 interpreters" in error
    assert "sysctl -w vm.max_map_count=" in error


def test_a_python_that_cannot_start_still_gets_the_rest(doctor):
    text = doctor("--python", "/no/such/python", status=1)
    assert "Python does not start" in text
    assert "there is no Python at '/no/such/python'" in text
    assert re.search(r"CPU .* typically takes .* Room for \d+", text)


@pytest.mark.parametrize(
    ("torch", "message"),
    [
        ("import ctypes; ctypes.CDLL('libgone.so')", "cannot be imported: OSError: .*libgone.so"),
        ("import signal; signal.raise_signal(4)", "signal 4 .* importing torch.* newer CPU"),
        (
            "import ctypes; print('bye', flush=True); ctypes.CDLL(None)._exit(0)",
            "status 0 while importing torch",
        ),
    ],
)
def test_a_torch_that_fails_is_reported(doctor, torch, message):
    report = doctor("--json", torch=torch, status=1)
    assert report["python"]["version"] == platform.python_version()
    assert report["torch"] is None
    (error,) = errors(report)
    assert re.search(message, error)


def test_a_generic_arm_build_on_jetson_orin(doctor):
    (error,) = errors(doctor("--json", driver="0 12060 8 7", status=1))
    assert "no kernels for GPU 0, Fake 0, whose compute capability is 8.7" in error
    assert "Jetson Orin" in error
    assert "TORCH_CUDA_ARCH_LIST=8.7" in error


@pytest.mark.parametrize(
    ("driver", "status", "message"),
    [
        ("803 12060 9 0", 0, "does not start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ("34 0 0 0", 0, "toolkit's stub"),
        ("0 11080 9 0", 1, "needs a driver for CUDA 12, and this one is for CUDA 11.8"),
        ("crash", 1, "while asking the NVIDIA driver"),
    ],
)
def test_a_driver_that_does_not_serve(doctor, driver, status, message):
    text = doctor(driver=driver, status=status)
    assert message in text
    assert "torch 2.9.0" in text


@pytest.mark.parametrize(
    ("cuda", "built_for", "capability", "severity"),
    [
        ("12.6", "sm_80 sm_90", "8.0", None),
        ("12.6", "sm_80 sm_90", "8.9", None),
        ("12.6", "sm_86 sm_90", "8.0", "error"),
        ("12.6", "sm_80 sm_90", "12.0", "error"),
        ("12.6", "sm_90 compute_90", "12.0", "warning"),
        ("13.2", "sm_90 compute_90", "12.0", "warning"),
        ("13.3", "sm_90 compute_90", "12.0", "error"),
        ("13.3", "sm_90 compute_90", "9.0", None),
        ("12.6", "sm_90a compute_90a", "12.0", "error"),
        ("12.6", "sm_90 compute_90", "7.5", "error"),
        ("12.6", "sm_87", "8.7", None),
        ("12.6", "sm_87", "8.9", "error"),
        ("13.0", "sm_80", "8.7", "error"),
        ("13.2", "sm_80", "8.7", None),
        ("13.0", "sm_100f", "10.3", None),
        ("13.0", "sm_100a", "10.3", "error"),
        ("12.8", "sm_101", "11.0", None),
        (None, "", "8.0", "warning"),
    ],
)
def test_which_builds_run_on_which_gpus(cuda, built_for, capability, severity):
    torch = {"version": "2", "cuda": cuda, "gpu_architectures": built_for.split()}
    driver = {"cuda": "13.2", "devices": [{"name": "GPU", "compute_capability": capability}]}
    assert [found for found, _ in advise(torch, driver)] == ([severity] if severity else [])


def test_the_driver_is_loaded_once_for_all_interpreters(pyplex, fixtures):
    program = (
        "from ctypes import *\n"
        "functions = CDLL('libcuda.so.1').cuInit, pythonapi.Py_Main\n"
        "print(*(cast(function, c_void_p).value for function in functions))"
    )
    environment = os.environ | {"LD_LIBRARY_PATH": fixtures}
    output = pyplex("python", "-n", "2", "-c", program, env=environment).stdout
    (driver, python), (other_driver, other_python) = map(str.split, output.splitlines())
    assert driver == other_driver
    assert python != other_python
