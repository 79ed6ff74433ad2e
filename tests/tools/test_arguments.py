"""Help, and the mistakes that are reported before any interpreter starts."""

import gzip
import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], ["run", "bench", "python"]),
        (["run"], ["MODEL", "--input", "--output", "--pickle", "--python"]),
        (["bench"], ["MODEL", "-n", "--seconds", "--json", "--python"]),
        (["python"], ["-c CODE", "-m MODULE", "FILE", "--python", "PYPLEX_INTERPRETER"]),
    ],
)
def test_help(pyplex, arguments, words):
    text = pyplex(*arguments, "--help").stdout
    assert [word for word in words if word not in text] == []


def test_version(pyplex):
    assert pyplex("--version").stdout.startswith("pyplex 0.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "start with one of the subcommands: run, bench"),
        ("walk", "'walk' is not one of the subcommands"),
        ("run", "MODEL is required"),
        ("run m.pt --bogus", "--bogus"),
        ("run m.pt --input", "--input"),
        ("run m.pt --pickle model.pkl", "PACKAGE/RESOURCE"),
        ("run m.pt --input-dtype float", "is not one of float16, bfloat16, float32"),
        ("run m.pt -o a.npy -o ./a.npy", "given twice"),
        ("bench m.pt -n 0", "whole number above 0, not '0'"),
        ("bench m.pt -n -1", "whole number above 0, not '-1'"),
        ("bench m.pt -n 2.5", "whole number above 0"),
        ("bench m.pt -n 99999999999999999999999", "whole number above 0"),
        ("bench m.pt --seconds nan", "number above 0"),
        ("bench m.pt --seconds 0", "number above 0"),
        ("bench m.pt --seconds 1,5", "number above 0, not '1,5'"),
        ("python -n", "--interpreters"),
        ("python -c", "-c needs a value"),
        ("python --bogus x.py", "unknown option --bogus"),
        ("python -n 2 absent.py", "absent.py: No such file"),
    ],
)
def test_bad_usage(pyplex, arguments, message):
    result = pyplex(*arguments.split(), status=2)
    assert message in result.stderr
    assert "--help" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("arguments", ["run m.pt", "bench m.pt", "python"])
def test_a_python_that_does_not_exist(pyplex, arguments):
    program = ["-c", "pass"] if arguments == "python" else []
    result = pyplex(*arguments.split(), "--python", "/no/such/python", *program, status=1)
    assert "/no/such/python" in result.stderr


@pytest.mark.parametrize(
    ("output", "cause"), [("absent/out.npy", "No such file"), (".", "Is a directory")]
)
def test_an_output_that_cannot_be_written(pyplex, output, cause):
    assert f"cannot write {output}: {cause}" in pyplex("run", "m", "-o", output, status=1).stderr


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def npy(descr="'<f4'", order="False", shape="(1,)", data=bytes(4), more=""):
    header = f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}{more}}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


GOOD = saved(np.arange(6, dtype="f4"))
BAD_INPUTS = {
    "empty": (b"", "it is empty"),
    "text": (b"1,2,3\n", "not a .npy file"),
    "npz": (saved(np.zeros(1), np.savez), "a zip archive"),
    "gzip": (gzip.compress(GOOD), "gzip"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "short data": (GOOD[:-1], "truncated: its header needs 24 bytes of data, and it has 23"),
    "two arrays": (GOOD + GOOD, "more than one array"),
    "version": (GOOD[:6] + b"\4" + GOOD[7:], "version 4.0"),
    "header length": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "truncated, inside its header"),
    "objects": (saved(np.array([{}])), "pickled Python objects"),
    "structured": (saved(np.zeros(1, "f4,i4")), "structured array"),
    "dates": (saved(np.zeros(1, "M8[s]")), "times"),
    "long double": (npy(descr="'<f16'"), "long doubles"),
    "bfloat16": (npy(descr="'<V2'"), "--input-dtype"),
    "no type": (npy(descr="''"), "unknown type"),
    "zero width": (npy(descr="'<U0'", shape=f"({2**60},)", data=b""), "unknown type"),
    "bad character": (npy(descr="'<U1'", data=b"\xff" * 4), "not valid Unicode"),
    "negative size": (npy(shape="(-1,)"), "header is damaged"),
    "size over int64": (npy(shape=f"({2**64},)"), "header is damaged"),
    "overflow": (npy(shape=f"({2**62}, {2**62})", data=b""), "impossibly large"),
    "empty overflow": (npy(shape=f"(0, {2**62}, {2**62})", data=b""), "impossibly large"),
    "huge": (npy(shape=f"({2**50},)"), "truncated"),
    "rank": (npy(shape=str((1,) * 65)), "at most 64 dimensions"),
    "nesting": (npy("'|S1'", shape=str((9999,) + (1,) * 63), data=bytes(9999)), "in 629938 lists"),
    "order": (npy(order="0"), "header is damaged"),
    "extra key": (npy(more=", 'more': 1"), "header is damaged"),
    "missing key": (GOOD.replace(b"'shape': (6,), ", b" " * 15), "header is damaged"),
}


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_bad_input(pyplex, name):
    contents, cause = BAD_INPUTS[name]
    Path("in.npy").write_bytes(contents)
    error = pyplex("run", "m.pt", "--input", "in.npy", "--output", "out.npy", status=1).stderr
    assert "cannot read in.npy: " in error
    assert cause in error
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("name", ["x.npy", "[a,b]"])
def test_an_input_takes_exactly_one_argument(pyplex, name):
    error = pyplex("run", "--input", name, "m.pt", status=1).stderr
    assert f"cannot read {name}: No such file" in error


def test_input_cut_at_every_length(pyplex):
    for size in range(len(GOOD)):
        Path("in.npy").write_bytes(GOOD[:size])
        assert "cannot read in.npy: " in pyplex("run", "m.pt", "-i", "in.npy", status=1).stderr


@pytest.mark.parametrize(("path", "cause"), [("x.npy", "No such file"), (".", "Is a directory")])
def test_unreadable_input(pyplex, path, cause):
    assert f"cannot read {path}: {cause}" in pyplex("bench", "m.pt", "-i", path, status=1).stderr
