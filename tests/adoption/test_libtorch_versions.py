"""The host's libtorch and the interpreters' torch are unrelated."""

import sys

import pytest
from outside import HERE, TOTALS, Libtorch, build_project, other_python, run


def check_suite(build, package, python):
    variables = {"PYPLEX_PYTHON": python, "TORCH_VERSION": Libtorch(python).version}
    assert "[  PASSED  ]" in run(build / "suite", PACKAGE=package, **variables)


@pytest.mark.parametrize(("age", "compiler"), [("oldest", "clang++"), ("newest", "g++")])
def test_a_host_with_another_libtorch(prefix, package, tmp_path, age, compiler):
    libtorch = Libtorch(other_python(age))
    definitions = [*libtorch.definitions(prefix), f"-DCMAKE_CXX_COMPILER={compiler}"]
    build = build_project(HERE / "libtorch", tmp_path, *definitions, targets=["suite"])
    check_suite(build, package, sys.executable)
    if age == "oldest":
        assert "-std=gnu++20" not in run("ninja", "-C", build, "-t", "commands", "suite")
        check_suite(build, package, other_python("newest"))


def test_operators_reach_the_interpreters_only_as_a_library(prefix, package, tmp_path):
    definitions = Libtorch(sys.executable).definitions(prefix)
    build = build_project(HERE / "libtorch", tmp_path, *definitions, targets=["operator_host"])
    output = run(build / "operator_host", package, build / "liboperators.so")
    assert output == f"{TOTALS}linked into the host: missing\nas a library: 1 1\nin the host: 1\n"
