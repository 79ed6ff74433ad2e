import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build(root):
    return Path(os.environ.get("PYPLEX_TEST_BUILD", root / "build"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with Python's usual buffering."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture(scope="session")
def run():
    """Runs a command, and checks its exit status unless `status` is None."""

    def run(*command, status=0, **options):
        defaults = {"text": True, "timeout": 300}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        result = subprocess.run(command, capture_output=True, **defaults | options)
        assert status in (None, result.returncode), (result.returncode, result.stderr)
        return result

    return run


@pytest.fixture(scope="session")
def pyplex(run, build):
    return lambda *arguments, **options: run(build / "bin/pyplex", *arguments, **options)
