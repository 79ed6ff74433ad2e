"""`pyplex optimize`, and its file in the other commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from command_models import Block, Classifier, Pipeline, Printing
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter, PackageImporter

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))
TEXTS = ["a text", "another", "third"]
X = torch.linspace(-1, 1, 16).reshape(2, 8)
MANIFEST = "model/.pyplex/manifest.json"


def package(path, model):
    with warnings.catch_warnings(), PackageExporter(path) as exporter:
        warnings.simplefilter("ignore")
        exporter.intern("command_models")
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", model)
        exporter.save_text("notes", "a.txt", "kept")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    (folder / "tmp").mkdir()
    package(folder / "model.pt", Classifier())
    np.save(folder / "texts.npy", np.array(TEXTS))
    np.save(folder / "two.npy", np.array(TEXTS[:2]))
    np.save(folder / "one.npy", np.array(TEXTS[:1]))
    return folder


@pytest.fixture(scope="module")
def start(build, folder):
    def start(line, **variables):
        command = [build / "bin/pyplex", *line.split(), "--python", sys.executable]
        environment = {**os.environ, "TMPDIR": str(folder / "tmp"), **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)

    return start


@pytest.fixture(scope="module")
def pyplex(start):
    def pyplex(line, status=0, **variables):
        process = start(line, **variables)
        out, err = process.communicate(timeout=900)
        assert process.returncode == status, err
        return out, err

    return pyplex


@pytest.fixture(scope="module")
def report(pyplex):
    out, err = pyplex("optimize model.pt --input texts.npy --example texts=two.npy -o fast.pt")
    assert "compiling model.blocks.0 for 3x8 and other sizes" in err
    assert "model.blocks.1" not in err  # it shares the first block's graphs
    return out


@pytest.fixture
def run(pyplex, folder, report):
    """Checks a file's answer, and returns the warnings."""

    def run(name, **variables):
        _, err = pyplex(f"run {name} --input texts.npy --output out.npy", **variables)
        expected = Classifier()(TEXTS).detach()
        np.testing.assert_allclose(np.load(folder / "out.npy"), expected, atol=1e-5)
        return err

    return run


def rewritten(folder, name, change):
    with zipfile.ZipFile(folder / "fast.pt") as old, zipfile.ZipFile(folder / "new.pt", "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return "new.pt"


def test_the_report_says_what_was_compiled_and_why_the_rest_was_not(report, pyplex):
    assert "eager, because it sets the attribute calls" in report
    assert "model.blocks.* (2)" in report
    assert "compiled for other sizes too" in report
    assert pyplex("inspect fast.pt")[0].endswith(report)
    modules = json.loads(pyplex("inspect fast.pt --json")[0])["optimization"]["modules"]
    assert [each["compiled"] for each in modules] == [False, True, True]
    assert json.loads(pyplex("inspect model.pt --json")[0])["optimization"] is None


def test_it_leaves_no_other_file(report, folder):
    assert list((folder / "tmp").iterdir()) == []
    assert list(folder.glob(".pyplex*")) == []


def test_the_file_runs_with_no_compiler(run):
    assert run("fast.pt", PATH="", CXX="none") == ""


def test_stock_torch_loads_the_original_from_it(report, folder):
    importer = PackageImporter(str(folder / "fast.pt"))
    assert torch.equal(importer.load_pickle("model", "model.pkl")(TEXTS), Classifier()(TEXTS))
    assert importer.load_text("notes", "a.txt") == "kept"


@pytest.mark.parametrize("key", ["architecture", "instruction set", "torch", "Python"])
def test_it_runs_eagerly_on_another_platform(run, folder, key):
    def change(data):
        manifest = json.loads(data)
        manifest["platform"][key] = "other"
        return json.dumps(manifest)

    [warning] = run(rewritten(folder, MANIFEST, change)).splitlines()
    assert f"runs eagerly, because it was compiled for {key} other" in warning


def test_it_runs_eagerly_if_its_code_does_not_load(run, folder):
    [warning] = run(rewritten(folder, "model/.pyplex/support.so", lambda _: b"junk")).splitlines()
    assert "its compiled code does not load here" in warning


def test_a_damaged_file_is_refused(report, pyplex, folder):
    data = bytearray((folder / "fast.pt").read_bytes())
    data[data.index(b"support.so") + 500] ^= 1
    (folder / "damaged.pt").write_bytes(data)
    assert "damaged.pt is corrupt" in pyplex("run damaged.pt --input texts.npy", 1)[1]
    name = rewritten(folder, MANIFEST, lambda _: "{}")
    assert f"{name} is corrupt" in pyplex(f"run {name} --input texts.npy", 1)[1]


def test_the_server_counts_compiled_calls_and_warns_once(report, folder):
    from harness import Server, text

    def change(data):
        return data.replace(b'"format": 1', b'"format": 2')

    models = ["--model", f"fast={folder / 'fast.pt'}"]
    models += ["--model", f"later={folder / rewritten(folder, MANIFEST, change)}"]
    with Server(*models, "--interpreters", "2", "--python", sys.executable) as server:
        for model in ("fast", "later"):
            for texts in (TEXTS, TEXTS[:1], TEXTS[:2]):
                server.infer(model, text("texts", *texts)).outputs()
        assert server.metric('pyplex_region_calls_total{mode="compiled"') == 6
        assert server.metric('pyplex_region_calls_total{mode="eager"') == 0
        server.infer("fast", text("texts"))
        assert server.metric('pyplex_region_calls_total{mode="eager"') == 1
        log = server.log_path.read_text()
    assert log.count("needs a later pyplex") == 1
    assert log.count("it was not compiled for the arguments (float32[0])") == 1


def test_it_says_when_nothing_can_be_compiled(pyplex, folder):
    package(folder / "printing.pt", Printing())
    err = pyplex("optimize printing.pt --input texts.npy -o none.pt", 1)[1]
    assert "nothing can be compiled" in err
    assert "eager, because it calls print" in err
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        script(Block()).save(str(folder / "script.pt"))
    np.save(folder / "x.npy", np.ones((2, 8), np.float32))
    assert "cannot read TorchScript" in pyplex("optimize script.pt -i x.npy -o none.pt", 1)[1]
    assert not (folder / "none.pt").exists()


def assert_optimises(pyplex, folder, name, expected, method=""):
    np.save(folder / "x.npy", X.numpy())
    assert "compiled for" in pyplex(f"optimize {name} -i x.npy {method} -o other.pt")[0]
    assert pyplex(f"run other.pt -i x.npy {method} --output out.npy")[1] == ""
    np.testing.assert_allclose(np.load(folder / "out.npy"), expected.detach(), atol=1e-5)


def test_slow_a_method_of_a_plain_object_that_writes_to_its_input(pyplex, folder):
    package(folder / "plain.pt", Pipeline())
    expected = Pipeline().predict(X.clone())
    assert_optimises(pyplex, folder, "plain.pt", expected, "--method predict")


def test_slow_an_exported_program(pyplex, folder):
    torch.export.save(torch.export.export(Block(), (X,)), folder / "block.pt2")
    assert_optimises(pyplex, folder, "block.pt2", Block()(X))


def test_slow_a_file_that_is_optimised_already(pyplex, folder, run):
    pyplex("optimize fast.pt --input texts.npy -o again.pt")
    assert run("again.pt") == ""
    with zipfile.ZipFile(folder / "again.pt") as archive:
        assert archive.namelist().count(MANIFEST) == 1


def test_mistakes_are_named(pyplex):
    assert "--output is required" in pyplex("optimize model.pt --input texts.npy", 2)[1]
    assert "calling model.pt failed" in pyplex("optimize model.pt -o none.pt", 1)[1]
    err = pyplex("optimize model.pt -i texts.npy -o none.pt", 1, CXX="no-such-compiler")[1]
    assert "there is no no-such-compiler" in err
    err = pyplex("optimize model.pt -i texts.npy -o none.pt", 1, CXX="g++ -lno-such-library")[1]
    assert "cannot find -lno-such-library" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_file_and_nothing_else(start, folder, number):
    shutil.copy(folder / "model.pt", folder / "old.pt")
    process = start("optimize model.pt --input texts.npy -o old.pt")
    assert any("compiling the kernels" in line for line in process.stderr)
    process.send_signal(number)
    process.communicate(timeout=120)
    assert process.returncode < 0
    assert (folder / "old.pt").read_bytes() == (folder / "model.pt").read_bytes()
    assert list((folder / "tmp").iterdir()) == []
