"""PyPI's aarch64 wheels give, in two interpreters, what they give under the python command.

The cases are those of tests/environments.
"""

import sys

from machines import BUILD, CACHE, DEFAULT_CPU, PYTHONS, ROOT, Command, output_of

sys.path.append(str(ROOT / "tests/environments"))
from comparison import CASES, THREAD_VARIABLES, check_case, operator_command

PYTHON = PYTHONS["pypi"]


def compare(folder, *cases):
    program = [CASES / "run_cases.py", folder, *cases]
    variables = {"PYTHONPATH": str(CACHE / "libraries"), **dict.fromkeys(THREAD_VARIABLES, "2")}
    pyplex = [BUILD / "bin/pyplex", "python", "--python", PYTHON, "-n", "2", "--compute-threads=2"]
    DEFAULT_CPU.run(Command([PYTHON, *program], variables, folder)).check()
    output = DEFAULT_CPU.run(Command([*pyplex, *program], variables, folder)).check()
    return [check_case(folder, case, output) for case in cases]


def test_scikit_learn_then_torch_with_a_native_operator(tmp_path):
    torch = CACHE / "wheels/lib/python3.13/site-packages/torch"
    output_of(*operator_command(CACHE / "bin/aarch64-linux-gnu-g++", torch, tmp_path))
    results = compare(tmp_path, "libraries.scikit_learn", "torch_features.native_operator")
    assert results[1] == [[1, 1], [2, 2], "RuntimeError"]


def test_torch_then_scikit_learn_and_a_fast_tokenizer(tmp_path):
    compare(tmp_path, "torch_features.eager", "libraries.scikit_learn", "libraries.fast_tokenizer")
