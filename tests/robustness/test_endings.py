"""A host ends with its own status and prints nothing amiss, whatever is in flight."""

import os
import subprocess
from pathlib import Path

import pytest
from endings import AUTOGRAD, ENDINGS

BUILD = Path(os.environ.get("PYPLEX_TEST_BUILD", Path(__file__).resolve().parents[2] / "build"))


def check(ending):
    done = subprocess.run(
        ending.command(BUILD),
        env=os.environ | ending.variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    ending.check(done.returncode, done.stdout)


@pytest.mark.parametrize("ending", ENDINGS, ids=str)
def test_ending(ending):
    check(ending)


def test_slow_50_exits_after_autograd():
    for turn in range(50):
        check(AUTOGRAD[turn % len(AUTOGRAD)])
