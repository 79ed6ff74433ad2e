"""The loader's whole suite, on each CPU and with each page size."""

import pytest
from machines import CPUS, DEFAULT_CPU, Cpu, Kernel16K, Pages64K
from suites import check_suite


@pytest.mark.quick
def test_on_the_default_cpu():
    check_suite(DEFAULT_CPU, "loader")


@pytest.mark.parametrize("cpu", [cpu for cpu in CPUS if cpu != DEFAULT_CPU.name])
def test_on_the_other_cpus(cpu):
    check_suite(Cpu(cpu), "loader")


def test_on_a_kernel_with_16k_pages():
    check_suite(Kernel16K(), "loader")


def test_with_64k_pages(monkeypatch):
    # This qemu cannot start an aarch64 child, and its /proc/self/maps does not show a small file's
    # last page as that file's. Both cases run on the 16K kernel.
    beyond_qemu = ["Services.BehaveAsGlibc/programs", "Namespaces.KeepNoDescriptorAndFewMappings"]
    monkeypatch.setenv("GTEST_FILTER", "-" + ":".join(beyond_qemu))
    check_suite(Pages64K(), "loader")
