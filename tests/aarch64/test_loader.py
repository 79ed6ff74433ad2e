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


def test_with_64k_pages():
    check_suite(Pages64K(), "loader")
