"""A file that stock torch runs after the usual import runs here with no set-up."""

import importlib
import os
import subprocess
import sys
import zipfile

import numpy
import pytest
import torch
from harness import tensor
from torch.jit._script import script
from torch.jit._trace import trace
from torch.package import PackageExporter

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.tensor([1.0, 2.0])
OPERATOR = """
import torch
library = torch.library.Library("{0}", "DEF")
library.define("triple(Tensor x) -> Tensor")
library.impl("triple", lambda x: x * 3, "CompositeExplicitAutograd")
"""


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def save(module, kind, folder):
    path = folder / ("model.pt2" if kind == "export" else "model.pt")
    if kind == "export":
        torch.export.save(torch.export.export(module, (X,)), path)
    elif kind == "script":
        trace(module, X).save(path)
    else:
        with PackageExporter(path) as exporter:
            exporter.extern("**")
            exporter.save_pickle("model", "model.pkl", torch.fx.symbolic_trace(module))
    return path


def answer(model):
    return model.load()(tensor("x", X.tolist())).outputs()


@pytest.fixture
def install(site, monkeypatch):
    def install(name, source):
        (site / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        return importlib.import_module(name)

    return install


@pytest.mark.parametrize("kind", ["script", "export", "package"])
def test_an_installed_librarys_operator(model, install, kind):
    name = f"library_{kind}"
    install(name, OPERATOR.format(name))
    saved = model()
    save(Calling(getattr(torch.ops, name).triple), kind, saved.folder)
    assert answer(saved) == {"output_0": [3, 6]}


@pytest.mark.parametrize("kind", ["script", "export"])
def test_an_operator_from_elsewhere_is_named_with_the_option(model, install, kind):
    install(f"elsewhere_{kind}", OPERATOR.format(f"hidden_{kind}"))
    saved = model()
    save(Calling(getattr(torch.ops, f"hidden_{kind}").triple), kind, saved.folder)
    refusal = saved.refusal()
    assert f"the operator hidden_{kind}::triple" in refusal and "--import" in refusal
    assert "cannot import 'absent'" in saved.write(imports=["absent"]).refusal()
    assert answer(saved.write(imports=[f"elsewhere_{kind}"])) == {"output_0": [3, 6]}


def test_an_operator_from_a_part_of_torch(model):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    quantize = torch.ops.quantized_decomposed.quantize_per_tensor.default
    saved = model()
    save(Calling(lambda x: quantize(x, 0.5, 0, -128, 127, torch.int8)), "export", saved.folder)
    assert answer(saved) == {"output_0": [2, 4]}


def test_an_installed_librarys_container_type(model, install):
    library = install(
        "containers",
        "import dataclasses, torch\n"
        "@dataclasses.dataclass\n"
        "class Pair:\n    low: torch.Tensor\n    high: torch.Tensor\n"
        "torch.export.register_dataclass(Pair, serialized_type_name='containers.Pair')",
    )
    saved = model()
    save(Calling(lambda x: library.Pair(x - 1, x + 1)), "export", saved.folder)
    assert answer(saved) == {"low": [0, 1], "high": [2, 3]}


@pytest.mark.parametrize("kind", ["script", "export", "package"])
def test_a_file_from_a_device_that_the_machine_lacks(model, kind, tmp_path):
    layer = torch.nn.Linear(2, 1)
    saved, on_cpu = model(), save(layer, kind, tmp_path)
    renamed = {
        b"X\3\0\0\0cpu": b"X\7\0\0\0cuda:99",
        b'"type": "cpu", "index": null': b'"type": "cuda", "index": 99',
    }
    changes = 0
    with zipfile.ZipFile(on_cpu) as old, zipfile.ZipFile(saved.folder / on_cpu.name, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            for before, after in renamed.items() if name.endswith((".pkl", ".json")) else ():
                changes += data.count(before)
                data = data.replace(before, after)
            new.writestr(name, data)
    assert changes
    assert answer(saved)["output_0"] == pytest.approx(layer(X).tolist())


def test_a_scripts_branch_on_a_device_stays_as_it_is(pyplex):
    source = """
from _pyplex.saved_devices import devices_in_script, script_for_cpu
branch = b'if torch.eq(ops.prim.device(x), torch.device("cuda:0")):'
made = b'torch.eq(torch.ones([1], device=torch.device("cuda:1")), x)'
assert devices_in_script(branch + made) == ["cuda:1"]
assert script_for_cpu(branch + made) == branch + made.replace(b'"cuda:1"', b'"cpu"   ')
print("checked")
"""
    assert "checked" in pyplex("python", "-c", source).stdout


def test_eval_suits_an_export_unless_it_is_too_late(model):
    ready, training = model(eval=True), model(eval=True)
    save(torch.nn.Dropout().eval(), "export", ready.folder)
    save(torch.nn.Dropout(), "export", training.folder)
    assert answer(ready) == {"output_0": [1, 2]}
    assert "exported in training mode" in training.refusal()


def test_one_file_under_two_names_keeps_one_copy(model):
    first, second = model(), model()
    file = first.folder / f"{first.name}.pt"
    script(torch.nn.Linear(512, 512)).save(file)
    os.link(file, second.folder / f"{second.name}.pt")
    first.load(), second.load()
    assert ([count for _, count in first.shared_bytes()], second.shared_bytes()) == ([4], [])


@pytest.mark.full
def test_a_pt2_that_the_user_compiled(model, tmp_path):
    source = """
import sys, torch
net = torch.nn.Linear(2, 1, bias=False).eval()
torch.nn.init.ones_(net.weight)
program = torch.export.export(net, (torch.ones(2),))
torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[1])
"""
    saved = model()
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", source, saved.folder / "model.pt2"]
    subprocess.run(command, check=True, env=variables)
    assert answer(saved) == {"output_0": [3]}


@pytest.mark.full
def test_torchvisions_operator(pyplex, tmp_path):
    (tmp_path / "save.py").write_text("""
import numpy, torch, torchvision
from torch.jit._script import script
class Keep(torch.nn.Module):
    def forward(self, x):
        return torch.ops.torchvision.nms(x, x[:, 0].contiguous(), 0.5)
x = torch.tensor([[0.0, 0, 5, 5], [0.1, 0, 5, 5], [7, 7, 9, 9]])
numpy.save("x.npy", x.numpy())
script(Keep()).save("m.pt")
torch.export.save(torch.export.export(Keep(), (x,)), "m.pt2")
""")
    python = os.environ["PYPLEX_TEST_NEWEST_PYTHON"]
    subprocess.run([python, "save.py"], check=True, cwd=tmp_path)
    for file in ("m.pt", "m.pt2"):
        pyplex("run", file, "-i", "x.npy", "-o", "y.npy", python=python)
        assert numpy.load(tmp_path / "y.npy").tolist() == [2, 1]
