"""The code builds with GCC 10 and runs on glibc 2.28, as RHEL 8 has it.

This is an x86-64 build, with conda-forge's compiler and sysroot. Its programs name the sysroot's
dynamic linker, so they really run on that glibc.
"""

import sys
from pathlib import Path

import pytest
from machines import CACHE, PYTHONS, ROOT, Native, output_of
from suites import check_suite

TOOLCHAIN = CACHE / "oldest-toolchain"
GLIBC = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64"


@pytest.fixture(scope="module")
def build():
    folder = ROOT / "build-gcc10"
    compilers = TOOLCHAIN / "bin/x86_64-conda-linux-gnu"
    # Unlike RUNPATH, a program's RPATH also serves the libraries that it loads.
    link = f"-Wl,--dynamic-linker={GLIBC}/ld-linux-x86-64.so.2,--disable-new-dtags"
    # The linker would look for the -rpath folders inside the sysroot.
    link += f",-rpath-link={TOOLCHAIN}/lib"
    options = {
        "CMAKE_C_COMPILER": f"{compilers}-gcc",
        "CMAKE_CXX_COMPILER": f"{compilers}-g++",
        "CMAKE_PREFIX_PATH": TOOLCHAIN,
        "CMAKE_EXE_LINKER_FLAGS": f"{link},-rpath={GLIBC},-rpath={TOOLCHAIN}/lib",
        "PYPLEX_BUILD_SERVER": "ON",
        "PYPLEX_BUILD_GRPC": "OFF",
        "PYPLEX_FIXTURE_CLANG": "OFF",  # It would link against this machine's glibc.
        "PYPLEX_PYTHONS": sys.executable,
        "PYPLEX_PYBIND11_INCLUDE_DIR": CACHE
        / "toolchain/lib/python3.13/site-packages/pybind11/include",
        # Only whether it builds and runs matters here, and optimising is slow.
        "CMAKE_CXX_FLAGS_RELEASE": "-O0",
    }
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    output_of("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *definitions)
    output_of("cmake", "--build", folder, "--target", "all", "serve_model")
    return folder


def test_the_loader(build, monkeypatch):
    # This machine's own libstdc++ and libgcc need a newer glibc.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(TOOLCHAIN / "lib"))
    check_suite(Native(), "loader", build)


def test_serving_a_model(build, served_model):
    facts = served_model.check(
        Native().run(served_model.command(Path(sys.executable), build=build))
    )
    assert facts["libc"] == "2.28"


def test_an_aarch64_python_is_refused(build, served_model):
    outcome = Native().run(served_model.command(PYTHONS["debian"], build=build))
    outcome.check_wrong_architecture(PYTHONS["debian"])


def test_the_server(build, served_model):
    served_model.check_server(build / "bin/pyplex")
