"""Runs each of the short examples, and compares what it prints."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "examples"
BUILT = Path(os.environ["PYPLEX_TEST_BUILD"]) / "examples"


def lines_of(*command):
    return subprocess.check_output(command, text=True, timeout=300).splitlines()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hello", ['{"hello from": 0}', '{"hello from": 1}', "Python raised TypeError"]),
        ("threads", ["7837 primes below 80000"]),
        ("replicated", ["replica 0 gives 5", "replica 1 gives 5"]),
        (
            "serving",
            [
                "log: answering apples",
                "the row for apples",
                "token: one",
                "token: by",
                "token: one",
                "1 call missed its deadline",
            ],
        ),
    ],
)
def test_an_example_without_arguments(name, expected):
    assert lines_of(BUILT / name) == expected


def test_packaging_and_calling_a_model(tmp_path):
    lines_of(sys.executable, SOURCES / "package/package.py", tmp_path / "affine.pt")
    printed = lines_of(BUILT / "call_package", tmp_path / "affine.pt")
    assert printed == ["Scales by 1, 2 and 3", "10.5", "20.5", "30.5"]


def test_the_loader_alone():
    assert lines_of(BUILT / "loader", BUILT / "libcounter.so") == ["first: 3, second: 1"]
