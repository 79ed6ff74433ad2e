"""Runs the same cases under a Python's own executable and in two interpreters of pyplex."""

import ast
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CASES = HERE / "cases"
BUILD = Path(os.environ.get("PYPLEX_TEST_BUILD", HERE.parents[1] / "build"))
# Only there to end a hang.
TIMEOUT_SECONDS = 1800
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

Word = str | Path


def python_for(name: str) -> str:
    variable = f"PYPLEX_TEST_{name.upper()}_PYTHON"
    assert variable in os.environ, f"{variable} is not set. Run this with scripts/test --full"
    return os.environ[variable]


def run(*command: Word, cwd: Path | None = None, **variables: str) -> tuple[int, str]:
    """The exit status, and all that was printed."""
    environment = {**os.environ, **variables}
    # Environments that come without .pyc files would otherwise be compiled in every run.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        command,
        env=environment,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=TIMEOUT_SECONDS,
    )
    return done.returncode, done.stdout


def output_of(*command: Word, cwd: Path | None = None, **variables: str) -> str:
    status, output = run(*command, cwd=cwd, **variables)
    assert status == 0, f"exit status {status}:\n{output}"
    return output


def pyplex_python(python: str, interpreters: int = 1, compute_threads: int = 1) -> list[Word]:
    counts = ["-n", str(interpreters), "--compute-threads", str(compute_threads)]
    return [BUILD / "bin/pyplex", "python", "--python", python, *counts]


def cases_in(module: str) -> list[str]:
    tree = ast.parse((CASES / f"{module}.py").read_text())
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [f"{module}.{name}" for name in names if not name.startswith("_")]


def operator_command(compiler: Word, torch: Path, folder: Path) -> list[Word]:
    """Builds cases/operator.cc against the torch that is installed in that folder."""
    return [
        *(compiler, "-std=c++20", "-shared", "-fPIC", "-w", f"-I{torch}/include"),
        *(CASES / "operator.cc", f"-L{torch}/lib", "-lc10", "-ltorch_cpu"),
        *("-o", folder / "operator.so"),
    ]


def outcomes_in(folder: Path, name: str) -> dict[str, Any]:
    report = folder / f"{name}.jsonl"
    return dict(map(json.loads, report.read_text().splitlines())) if report.exists() else {}


def check_case(folder: Path, case: str, output: str) -> Any:
    """Both interpreters returned what stock Python did, which is the result."""
    stock = outcomes_in(folder, "stock")[case]
    assert "result" in stock, stock["error"]
    for interpreter in "01":
        outcome = outcomes_in(folder, interpreter).get(case, {"error": f"not run:\n{output}"})
        assert "result" in outcome, outcome["error"]
        assert outcome["result"] == stock["result"]
    return stock["result"]


class Comparison:
    """Two compute threads, so that OpenMP and the BLAS libraries start their pools."""

    def __init__(self, python: str, folder: Path, cases: Sequence[str]) -> None:
        self.folder = folder
        library = (CASES / "initial_exec.c", "-o", folder / "initial_exec.so")
        output_of(os.environ.get("CC", "cc"), "-shared", "-fPIC", *library)
        program: list[Word] = [CASES / "run_cases.py", folder, *cases]
        variables = dict.fromkeys(THREAD_VARIABLES, "2")
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
        # pyplex goes first, so that it finds no cache of compiled code.
        self.status, self.output = run(
            *pyplex_python(python, 2, 2), *program, cwd=folder, **variables
        )
        output_of(python, *program, cwd=folder, **variables)

    def check(self, case: str) -> Any:
        return check_case(self.folder, case, self.output)

    def check_exit(self) -> None:
        assert self.status == 0, self.output
