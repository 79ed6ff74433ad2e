"""The loader's whole suite, on each CPU and with each page size."""

import pytest
from machines import BUILD, CPUS, DEFAULT_CPU, Command, Cpu, Kernel16K, Pages64K
from suites import check_suite

SUITE = BUILD / "tests/loader/pyplex_loader_test"


@pytest.mark.quick
def test_on_the_default_cpu():
    check_suite(DEFAULT_CPU, "loader")


@pytest.mark.quick
def test_no_kind_of_fixture_was_left_out():
    """The build drops those that its toolchain cannot make."""
    listing = DEFAULT_CPU.run(Command([SUITE, "--gtest_list_tests"])).check()
    for variant in (
        "plain_traditional",
        "plain_descriptor",
        "mixed_traditional",
        "relr_descriptor",
    ):
        assert f"ThreadLocals/{variant}" in listing


@pytest.mark.quick
def test_neoverse_n2_enforces_bti():
    command = Command([SUITE, "--gtest_filter=Aarch64.BranchTargets*"])
    assert "This CPU enforces BTI" in Cpu("neoverse-n2").run(command).check()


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
