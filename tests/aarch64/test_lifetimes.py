"""Managers, handles, threads and hosts end in any order on aarch64 too."""

import re
import sys

import pytest
from machines import BUILD, DEFAULT_CPU, ROOT, Command

sys.path.insert(0, str(ROOT))

from tests.robustness.endings import ENDINGS


@pytest.mark.parametrize(
    "program", ["runtime/runtime_python_test", "robustness/robustness_host_test"]
)
def test_lifetimes(program):
    command = Command([BUILD / "tests" / program, "--gtest_filter=Lifetime.*:Load.*"])
    output = DEFAULT_CPU.run(command).check()
    assert re.search(r"\[  PASSED  \] [1-9]", output), output


@pytest.mark.parametrize("ending", ENDINGS, ids=str)
def test_ending(ending):
    outcome = DEFAULT_CPU.run(Command(ending.command(BUILD), ending.variables))
    ending.check(outcome.status, outcome.output)
