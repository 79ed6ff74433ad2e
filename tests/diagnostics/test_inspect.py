import json
import os
import zipfile
from pathlib import Path

import pytest
import torch
from torch.jit._trace import trace  # torch 2.16 dropped the public name
from torch.package import PackageExporter


class Trap:
    def __reduce__(self):
        return os.mkdir, ("the pickle ran",)


def inspect(pyplex, *arguments, **options):
    return json.loads(pyplex("inspect", "--json", *arguments, **options).stdout)


def write_package(extern_modules):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/.data/version", "6\n")
        archive.writestr("model/.data/extern_modules", b"\n".join(extern_modules))


def test_lists_a_package_without_running_it(pyplex):
    with PackageExporter("model.pt") as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", torch.nn.Linear(512, 4))
        exporter.save_pickle("a.b", "trap", Trap())
        exporter.save_source_string("mine", "open('it ran', 'w')")
        exporter.add_dependency("not_installed_anywhere")
        exporter.save_text("config", "labels.txt", "cat")

    found = inspect(pyplex, "model.pt")
    assert found["kind"] == "torch.package"
    assert found["pickles"] == ["a.b/trap", "model/model.pkl"]
    assert sorted(file["bytes"] for file in found["weights"]) == [16, 8192]
    assert found["weight_bytes"] == 8208
    assert {"name": "config/labels.txt", "bytes": 3} in found["other_files"]
    assert "torch.nn.modules.linear" in found["extern_modules"]
    assert found["missing_modules"] == ["not_installed_anywhere"]
    assert found["unknown_modules"] == []

    text = " ".join(pyplex("inspect", "model.pt", "--all").stdout.split())
    assert "Pickles a.b/trap model/model.pkl Weights 8.0 KiB in 2 files" in text
    assert "config/labels.txt (3 bytes)" in text
    assert text.endswith("Missing there not_installed_anywhere")
    assert os.listdir() == ["model.pt"]


@pytest.mark.filterwarnings("ignore")
def test_torchscript_needs_no_python(pyplex):
    trace(torch.nn.Linear(8, 2), torch.ones(8)).save("model.pt")
    found = inspect(pyplex, "model.pt", "--python", "/no/such/python")
    assert (found["kind"], found["weight_bytes"]) == ("TorchScript", 72)
    assert found["pickles"] == found["missing_modules"] == []


def test_looks_for_modules_without_importing_them(pyplex, tmp_path):
    Path("site/plain/spaced").mkdir(parents=True)
    for path in "plain/__init__.py", "plain/part.py", "plain/spaced/leaf.py":
        Path("site", path).write_text("open('it ran', 'w')")
    installed = [b"plain", b"plain.part", b"plain.spaced.leaf", b"os.path", b"sys"]
    missing = [b"gone", b"gone.part", b"plain.spaced.gone", b".odd", b"\xff"]
    write_package([*installed, *missing, b"plain.made"])
    found = inspect(pyplex, "model.pt", env=os.environ | {"PYTHONPATH": tmp_path / "site"})
    assert found["missing_modules"] == [name.decode(errors="replace") for name in missing]
    assert found["unknown_modules"] == ["plain.made"]
    assert not Path("it ran").exists()


def test_a_name_cannot_control_the_terminal(pyplex):
    write_package([b"\x1b[2Jclear"])
    assert "Missing there   ?[2Jclear" in pyplex("inspect", "model.pt").stdout


def test_without_a_python_it_lists_the_rest_and_fails(pyplex):
    write_package([b"json"])
    result = pyplex("inspect", "model.pt", "--json", "--python", "/no/such/python", status=1)
    found = json.loads(result.stdout)
    assert (found["extern_modules"], found["missing_modules"]) == (["json"], None)
    assert "cannot look for the extern modules: there is no Python at" in result.stderr


def test_says_what_another_kind_of_file_is(pyplex):
    torch.save({"weight": torch.ones(2)}, "weights.pt")
    assert "weights.pt is a state_dict" in pyplex("inspect", "weights.pt", status=1).stderr
    assert "absent.pt does not exist" in pyplex("inspect", "absent.pt", status=1).stderr
