import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter
from users_model import Scale

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))


@pytest.fixture(scope="session")
def build():
    from harness import PYPLEX

    return PYPLEX.parents[1]


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    with warnings.catch_warnings(), PackageExporter(folder / "model.pt") as exporter:
        warnings.simplefilter("ignore")
        exporter.intern("users_model")
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", Scale(2))
        exporter.save_pickle("model", "triple.pkl", Scale(3))
        exporter.save_text("notes", "a.txt", "text")
        exporter.save_binary("notes", "b", b"\xff")
        script(Scale(2)).save(str(folder / "script.pt"))
    return folder


@pytest.fixture
def shell(build, files, tmp_path):
    """Runs a command line in a folder that has model.pt. $PYTHON is a Python with torch."""
    (tmp_path / "model.pt").symlink_to(files / "model.pt")
    start = f"PATH='{build}/bin':$PATH; PYTHON='{sys.executable}'; "

    def shell(line, status=0):
        done = subprocess.run(
            start + line,
            shell=True,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stderr
        return done.stdout

    return shell
