import resource
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.tools.conftest import build, own_folder, pyplex, root, run  # noqa: F401

resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


@pytest.fixture(scope="session")
def fixtures(build):  # noqa: F811
    """The folder of the programs and libraries that are built for these tests."""
    return build / "tests/diagnostics"


@pytest.fixture(scope="session")
def with_faults(fixtures):
    """Makes a program that runs a statement in its function `inner`, on line 4."""
    return lambda statement: (
        "import ctypes, os, signal, sys, threading\n"
        f"faults = ctypes.CDLL({str(fixtures / 'libfaults.so')!r})\n"
        "def inner():\n"
        f"    {statement}\n"
        "def äußere_関数():\n"
        "    inner()\n"
        "äußere_関数()\n"
    )


@pytest.fixture(scope="session")
def faulting_line():
    lines = Path(__file__).with_name("faults.cpp").read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith("the faulting line"))
