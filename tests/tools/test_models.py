"""pyplex run and pyplex bench. Each run imports torch, so one run covers as much as it can."""

import io
import json
import os
import sys
from pathlib import Path

import cli_models
import numpy as np
import pytest
import torch
from torch.package import PackageExporter

X = np.arange(6, dtype="f4").reshape(2, 3)


def export(path, pickles):
    with PackageExporter(path) as exporter:
        exporter.intern("cli_models")
        for name, model in pickles.items():
            exporter.save_pickle(*name.split("/"), model)


@pytest.fixture(autouse=True)
def model(own_folder):
    """Saved in training mode as model.pt, beside x.npy, and returned in evaluation mode."""
    model = cli_models.Model()
    export("model.pt", {"model/model.pkl": model, "extra.parts/tanh.pkl": torch.nn.Tanh()})
    np.save("x.npy", X)
    return model.eval().requires_grad_(False)


def assert_same(got, expected):
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(got, expected, strict=True)


def test_run_matches_stock_python(pyplex, model):
    Path("old.npy").write_text("old")
    os.chmod("old.npy", 0o640)
    os.symlink("old.npy", "out.npy")
    arguments = ["--input", "x.npy", "--output", "out.npy", "--eval", "--python", sys.executable]
    result = pyplex("run", "model.pt", *arguments)
    assert (result.stdout, result.stderr) == ("", "")
    np.testing.assert_allclose(np.load("old.npy"), model(torch.from_numpy(X)), atol=1e-6)
    assert os.stat("old.npy").st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["model.pt", "old.npy", "out.npy", "x.npy"]


def test_device_and_dtype(pyplex, model):
    options = ["--input", "x.npy", "--eval", "--device", "cpu", "--dtype", "bfloat16"]
    pyplex("run", "model.pt", *options, "--output", "out.npy")
    assert_same(np.load("out.npy"), model.bfloat16()(torch.from_numpy(X).bfloat16()).float())
    assert "on 'cuda:99'" in pyplex("bench", "model.pt", "--device", "cuda:99", status=1).stderr
    assert "float16, bfloat16" in pyplex("run", "model.pt", "--dtype", "int8", status=2).stderr


def test_every_kind_of_array_comes_back(pyplex):
    cube = np.arange(24).reshape(2, 3, 4)
    arrays = {
        "zero_d": np.float32(1.5),
        "empty": np.zeros((2, 0, 3), "f4"),
        "empty_fortran": np.zeros((0, 3), ">i2", order="F"),
        "text": np.array("naïve 😀"),
        "texts": np.array([["a", ""], ["ü€", "long one"], ["x", "y"]], ">U8", order="F"),
        "bytes": np.array([b"a\0b", b"\xff"]),
    }
    for code in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"):
        arrays[f"{code}_little"] = cube.astype(f"<{code}")
        arrays[f"{code}_big_fortran"] = cube.astype(f">{code}", order="F")
    for code in ("<c8", ">c8", "<c16", ">c16"):
        arrays[f"complex{code}"] = (cube - 2j * cube).astype(code)

    arguments = []
    for number, (name, array) in enumerate(arrays.items()):
        with open(f"{number}.npy", "wb") as file:
            np.lib.format.write_array(file, np.asarray(array), version=(number % 3 + 1, 0))
        arguments += ["--input", f"{name}={number}.npy"]

    # As other writers spell a header: any order, either quote, Python 2's longs, no padding.
    header = b'{"shape":(2L,3L),"fortran_order":False,"descr":"=f4"}'
    Path("odd.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + X.tobytes())
    arrays["odd"] = X

    pyplex("run", "model.pt", "--method=echo", *arguments, "-i", "odd=odd.npy", "-o", "all.npz")
    with np.load("all.npz") as saved:
        assert list(saved) == list(arrays)
        for name, array in arrays.items():
            assert_same(saved[name], array)


def test_nested_and_plain_outputs(pyplex):
    result = pyplex("run", "model.pt", "--method", "mixture", "-i", "x.npy", "-o", "all.npz")
    assert "NumPy has no bfloat16, so output_2.pair.low is saved as float32" in result.stderr
    expected = {
        "output_0": X.T,
        "output_2.pair.low": X,
        "output_2.pair.high": X,
        "output_2.7.0": X[0],
        "output_2.7.1": X[:, 1],
        "output_3": [[1, 2.5], [3, 4]],
        "output_4": ["a", "naïve 😀"],
        "output_5": True,
        "output_6": 2**40,
        "output_7": b"raw",
        "output_8": [],
    }
    with np.load("all.npz") as saved:
        assert list(saved) == list(expected)
        for name, array in expected.items():
            assert_same(saved[name], array)


DIFFERENCE = ["model.pt", "--method", "difference", "-i", "scale=x.npy", "-i", "x.npy"]


def test_outputs_by_order_by_name_and_through_pipes(pyplex):
    ones = io.BytesIO()
    np.save(ones, np.ones(3, "f4"))
    outputs = ["-o", "-", "-o", "second.npy", "-o", "low=low.npy"]
    result = pyplex("run", *DIFFERENCE, "-i", "-", *outputs, input=ones.getvalue(), text=False)
    assert_same(np.load(io.BytesIO(result.stdout)), (X - 1) * X)
    assert_same(np.load("low.npy"), (X - 1) * X)
    assert_same(np.load("second.npy"), np.ones(3, "f4"))
    assert result.stderr == b"a line from the model\n"


def test_without_an_output_it_prints(pyplex):
    np.save("lr=0.1.npy", X)
    result = pyplex("run", "model.pt", "--pickle", "extra/parts/tanh.pkl", "-i", "lr=0.1.npy")
    assert result.stdout == f"{torch.tanh(torch.from_numpy(X))!r}\n"


def test_input_dtype_converts_only_floats(pyplex):
    np.save("index.npy", np.int32([1]))
    arguments = ["--method=type_name", "-i", "x.npy", "-i", "index.npy", "--input-dtype=bfloat16"]
    assert pyplex("run", "model.pt", *arguments).stdout == "'torch.bfloat16 torch.int32'\n"


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["absent.pt"], ["absent.pt"]),
        (
            ["two.pt"],
            ["two.pt has several pickles. Choose one with --pickle", "a/a.pkl", "b/b.pkl"],
        ),
        (["model.pt", "-i", "f8.npy"], ["RuntimeError", "in forward", "float64", "--input-dtype"]),
        (["model.pt", "--method", "leave"], ["SystemExit"]),
        (["model.pt", "--method", "clash"], ["two outputs named a.b"]),
        (["model.pt", "--method", "nothing"], ["returned (None, {}): nothing to save"]),
        ([*DIFFERENCE, "-i", "x.npy"], ["2 outputs (low, high)", ".npz"]),
        (
            [*DIFFERENCE, "-i", "x.npy", "-o", "new.npy", "-o", "mid=mid.npy"],
            ["no output named mid, only low, high"],
        ),
    ],
)
def test_a_failure_changes_no_file(pyplex, arguments, messages):
    export("two.pt", {"a/a.pkl": torch.nn.Tanh(), "b/b.pkl": torch.nn.Tanh()})
    np.save("f8.npy", X.astype("f8"))
    Path("out.npy").write_text("old")
    before = sorted(os.listdir())
    error = pyplex("run", *arguments, "--output", "out.npy", status=1).stderr
    assert [message for message in messages if message not in error] == [], error
    assert sorted(os.listdir()) == before
    assert Path("out.npy").read_text() == "old"


def test_bench_prints_only_json(pyplex):
    result = pyplex("bench", *DIFFERENCE, "-i", "x.npy", "-n", "2", "--seconds", "0.2", "--json")
    report = json.loads(result.stdout)
    assert (report["interpreters"], report["callers"]) == (2, 2)
    # The model prints once in each timed call, and once in each interpreter's warm-up.
    assert result.stderr.count("a line from the model") == report["calls"] + 2
    assert report["seconds"] >= 0.2
    assert 0.999 * report["calls"] / report["seconds"] <= report["calls_per_second"]
    assert report["calls_per_second"] <= 1.001 * report["calls"] / 0.2
    latency = report["latency_ms"]
    assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    memory = report["memory_mib"]
    assert 50 < memory["private"] <= memory["pss"] <= memory["rss"]


def test_bench_as_text(pyplex):
    result = pyplex("bench", "model.pt", "-i", "x.npy", "--callers", "3", "--seconds", "0.05")
    report = dict(line.split(None, 1) for line in result.stdout.splitlines())
    assert float(report["calls_per_second"]) > 0
    assert report["latency_ms"].split()[::2] == ["mean", "p50", "p90", "p99", "max"]
    assert (report["interpreters"], report["callers"]) == ("1", "3")


def test_tune_keeps_to_its_bounds_and_finds_what_holds_the_gil(pyplex):
    Path("half.py").write_text(
        "import time\n"
        "def model():\n"
        "    end = time.thread_time() + 0.005\n"
        "    while time.thread_time() < end: pass\n"
        "    time.sleep(0.005)\n"
        "def load(): return model\n"
    )
    options = ["--tune", "--seconds", "0.5", "--max-memory-mib", "1", "--json"]
    result = pyplex("bench", "half.py", *options, status=1)
    report = json.loads(result.stdout)
    assert 0.05 < report["gil_share"] < 0.99
    assert {split["excluded"] for split in report["splits"]} == {"over --max-memory-mib"}
    assert report["flags"] is None and "no split" in result.stderr
    assert "--interpreters" in pyplex("bench", "half.py", "--tune", "-n", "2", status=2).stderr


def test_bench_fails_if_the_model_does(pyplex):
    result = pyplex("bench", "model.pt", "--json", status=1)
    assert "TypeError" in result.stderr
    assert result.stdout == ""
