"""Frozen: see README.md. The flags of `pyplex optimize`, and format 1 of its file."""

import json
import shutil
import zipfile

import numpy as np

PLATFORM = {"architecture": "x86_64", "instruction set": "AVX2", "torch": "0", "Python": "3.13"}
MODULE = {"module": "model", "type": "Scale", "share": 1.0, "compiled": True, "note": ""}
REPORT = {"gain": 2.0, "platform": PLATFORM, "modules": [MODULE], "text": ["the table"]}

# A file records these, and compares them with what it finds wherever it is loaded.
FACTS = """
import json, types, torch
from _pyplex.regions import forms, state
layer = torch.nn.Linear(2, 3).eval()
layer.config = types.SimpleNamespace(sizes=[1, 2], names={"a": 0.5}, tied=layer.weight)
read = frozenset(["weight", "config", "training"])
facts = state.State(layer, state.Trace(frozenset(), frozenset(), read, frozenset())).facts
print(json.dumps([facts, forms.flatten_call(layer, [[layer.bias, None]], {})[0]]))
"""


def test_the_flags(shell, files, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.0, 2.0]))
    error = shell(
        f"pyplex optimize {files}/script.pt -i x.npy --example x.npy --example x=x.npy --eval "
        '--method forward --input-dtype float32 --device cpu --python "$PYTHON" '
        "--compute-threads 1 --output fast.pt 2>&1",
        status=1,
    )
    assert "TorchScript" in error


def test_a_file_for_another_torch_runs_whole(shell, files, tmp_path):
    manifest = {"format": 1, "model": "model/model/pkl", "platform": PLATFORM, "regions": []}
    shutil.copy(files / "model.pt", tmp_path / "fast.pt")
    with zipfile.ZipFile(tmp_path / "fast.pt", "a") as file:
        file.writestr("model/.pyplex/manifest.json", json.dumps(manifest))
        file.writestr("model/.pyplex/report.json", json.dumps(REPORT))
    np.save(tmp_path / "x.npy", np.array([1.0, 2.0]))
    assert "eagerly" in shell("pyplex run fast.pt -i x.npy -o y.npy 2>&1")
    assert np.load(tmp_path / "y.npy").tolist() == [2, 4]
    assert json.loads(shell("pyplex inspect fast.pt --json"))["optimization"] == REPORT


def test_facts_and_forms(shell, tmp_path):
    (tmp_path / "facts.py").write_text(FACTS)
    facts, form = json.loads(shell("pyplex python facts.py"))
    assert facts == {
        "self": "torch.nn.modules.linear.Linear",
        "type(self)": "torch.nn.modules.linear.Linear",
        "self.weight": "2-D torch.float32 on cpu of size [3, 2] and strides [2, 1]",
        "self.training": "False",
        "self.config": "types.SimpleNamespace",
        "self.config.names": "builtins.dict of 1",
        "self.config.names.keys()": repr("('a',)"),
        "self.config.names[:]": repr("(0.5,)"),
        "self.config.sizes": "builtins.list of 2",
        "self.config.sizes[:]": repr("(1, 2)"),
        "self.config.tied": "the same as self.weight",
    }
    arguments = ["dict", [["input", ["list", [["tensor", 0], ["value", None]]]]]]
    assert form == ["tuple", [["tuple", []], arguments]]
