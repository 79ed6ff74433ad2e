"""Each kind of environment gives, in two interpreters, what its own executable gives."""

import functools

import pytest
from comparison import BUILD, Comparison, cases_in, output_of, python_for

SLOW = ("torch_features.native_operator", "torch_features.compiled")
WITHOUT_TORCH = cases_in("standard_library")
WITH_TORCH = WITHOUT_TORCH + [case for case in cases_in("torch_features") if case not in SLOW]
MATRIX = {
    "default": WITH_TORCH,
    "oldest": WITH_TORCH,
    "system": WITH_TORCH,
    "newest": WITH_TORCH,
    "uv": WITHOUT_TORCH,
    "314": WITH_TORCH,
    "free_threaded": WITH_TORCH,
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return functools.cache(
        lambda name: Comparison(python_for(name), tmp_path_factory.mktemp(name), MATRIX[name])
    )


@pytest.mark.parametrize(("name", "case"), [(n, case) for n in MATRIX for case in MATRIX[n]])
def test_same_result_as_stock(comparison, name, case):
    comparison(name).check(case)


@pytest.mark.parametrize("name", MATRIX)
def test_clean_exit(comparison, name):
    comparison(name).check_exit()


def test_two_versions_share_a_process_and_a_tensor():
    output = output_of(BUILD / "examples/two_versions", python_for("oldest"), python_for("newest"))
    old, new = (line.split(", ", 2) for line in output.splitlines() if line.startswith("Python"))
    assert old[0].startswith("Python 3.10.") and old[1].startswith("torch 1.13.")
    assert not new[0].startswith("Python 3.10.") and not new[1].startswith("torch 1.")
    assert old[2] == new[2] and "the sum is 285" in old[2]
