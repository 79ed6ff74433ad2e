"""A file for x86-64 gets a message that names it and both architectures."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from machines import BUILD, DEFAULT_CPU, Command


@pytest.mark.quick
def test_a_python(served_model):
    python = Path(sys.executable)
    DEFAULT_CPU.run(served_model.command(python)).check_wrong_architecture(python)


@pytest.fixture
def x86_library(tmp_path):
    library = tmp_path / "foreign.so"
    shutil.copy(torch._C.__file__, library)
    return library


@pytest.mark.parametrize(
    "code",
    [
        "import ctypes, sys; ctypes.CDLL(sys.argv[1] + '/foreign.so')",
        "import sys; sys.path.append(sys.argv[1]); import foreign",
    ],
    ids=["library", "extension"],
)
def test_native_code(x86_library, code):
    command = Command([BUILD / "bin/pyplex", "python", "-n", "1", "-c", code, x86_library.parent])
    DEFAULT_CPU.run(command).check_wrong_architecture(x86_library)
