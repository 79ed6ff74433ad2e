"""Two copies of stock aarch64 Python and torch serve a package that was exported on x86-64."""

from itertools import product

import pytest
from machines import (
    BUILD,
    CPUS,
    DEFAULT_CPU,
    PYTHONS,
    ROOT,
    Command,
    Cpu,
    Kernel16K,
    Pages64K,
    output_of,
)


def serve(served_model, machine, stack, compute_threads=1):
    facts = served_model.check(machine.run(served_model.command(PYTHONS[stack], compute_threads)))
    assert facts["machine"] == "aarch64"
    assert facts["page_size"] == machine.page_size
    assert ("debian" in facts["torch"]) == (stack == "debian")
    print(f"torch {facts['torch']} on {machine.name}")


@pytest.mark.parametrize(
    ("stack", "cpu"),
    [
        pytest.param(*case, marks=pytest.mark.quick if case == ("debian", DEFAULT_CPU.name) else ())
        for case in product(PYTHONS, dict.fromkeys([*CPUS, DEFAULT_CPU.name]))
    ],
)
def test_same_results_as_on_x86_64(served_model, stack, cpu):
    # With more than one compute thread, calls move to each interpreter's own thread and OpenMP.
    serve(served_model, Cpu(cpu), stack, compute_threads=2 if cpu == "neoverse-v1" else 1)


def test_on_a_kernel_with_16k_pages(served_model):
    serve(served_model, Kernel16K(served_model.folder), "debian")


def test_with_64k_pages(served_model):
    serve(served_model, Pages64K(), "debian")


def test_more_copies_of_pypis_c10_than_static_tls_has_room_for_whole():
    """Its allocator has initial-exec variables, and glibc has room for 3 copies of all its TLS."""
    library = next(PYTHONS["pypi"].parents[1].glob("lib/*/site-packages/torch/lib/libc10.so"))
    command = Command([BUILD / "bin/load_copies", library, "64"])
    assert DEFAULT_CPU.run(command).check() == "64 copies\n"


def test_the_script_runs_the_command():
    code = """
import os, platform, torch
os.write(1, f"{platform.machine()} {torch.ones(2)}\\n".encode())"""
    output = output_of(ROOT / "scripts/aarch64", "run", "python", "-n", "2", "-c", code)
    assert output.endswith("aarch64 tensor([1., 1.])\n" * 2)
