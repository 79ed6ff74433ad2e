"""PyPI's wheels give, in two interpreters, what they give under the python command."""

import os
from pathlib import Path

import pytest
from comparison import (
    BUILD,
    HERE,
    Comparison,
    cases_in,
    operator_command,
    output_of,
    python_for,
)

ALL = [*cases_in("libraries"), "torch_features.native_operator", "torch_features.compiled"]


@pytest.fixture(scope="module")
def python():
    return python_for("libraries")


@pytest.fixture(scope="module")
def comparison(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    (torch,) = Path(python).parents[1].glob("lib/python3*/site-packages/torch")
    output_of(*operator_command(os.environ.get("CXX", "c++"), torch, folder))
    return Comparison(python, folder, ALL)


@pytest.mark.parametrize("case", ALL)
def test_same_result_as_stock(comparison, case):
    comparison.check(case)


def test_clean_exit(comparison):
    comparison.check_exit()


def test_each_interpreter_has_its_own_copy_of_an_operator_library(comparison):
    assert comparison.check("torch_features.native_operator") == [[1, 1], [2, 2], "RuntimeError"]


def test_scikit_learn_after_torch(python, tmp_path):
    # The other order is in the shared run.
    assert ALL.index("libraries.scikit_learn") < ALL.index("libraries.torchvision")
    cases = ["torch_features.eager", "libraries.scikit_learn"]
    comparison = Comparison(python, tmp_path, cases)
    for case in cases:
        comparison.check(case)
    comparison.check_exit()


def test_sentiment_example(python, tmp_path):
    package = tmp_path / "sentiment.pt"
    output_of(python, HERE.parents[1] / "examples/sentiment/package.py", package)
    labels = {
        "A warm, funny and moving film.": "POSITIVE",
        "I walked out after ten minutes.": "NEGATIVE",
        "Ça, c'est magnifique: I loved it 😀": "POSITIVE",
        "dull " * 600: "NEGATIVE",
    }
    output = output_of(BUILD / "examples/sentiment", package, *labels, PYPLEX_PYTHON=python)
    assert output.splitlines() == [f"{label}\t{text}" for text, label in labels.items()]
    package.unlink()
