"""Inference requests as people write them, good and bad."""

import json
import struct

import pytest
from harness import tensor, text

URL = "/v2/models/echo/infer"
GOOD = '{"inputs": [{"name": "x", "shape": [2], "datatype": "INT32", "data": [1, 2]}]}'


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff" + GOOD,
        json.dumps(json.loads(GOOD), indent="\t").replace("\n", "\r\n") + "\r\n",
        GOOD.replace("[2]", "[2.0]").replace("[1, 2]", "[1.0, 0.2e1]"),
        GOOD.replace("INT32", "int32"),
        GOOD.replace("{", '{"id": null, "parameters": null, "model_name": "echo", ', 1),
    ],
)
def test_other_spellings(server, body):
    assert server.post(URL, body.encode()).outputs() == {"x": [1, 2]}


def test_nested_data_gives_a_flat_reply(server):
    assert server.infer("double", tensor("x", [[1, 2], [3, 0.05]]), id="7").json() == {
        "model_name": "double",
        "model_version": "1",
        "id": "7",
        "outputs": [
            {"name": "output_0", "datatype": "FP32", "shape": [2, 2], "data": [2, 4, 6, 0.1]}
        ],
    }


def test_numbers_that_python_and_javascript_write(server):
    inputs = tensor("x", [float("nan"), float("-inf"), 10**20], "FP64"), text("NaN", 'a" NaN')
    assert server.infer("echo", *inputs).outputs() == {
        "x": ["NaN", "-Infinity", 1e20],
        "NaN": ['a" NaN'],
    }


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "is empty"),
        (b"[]", "must be an object"),
        (b"{}", 'has no "inputs"'),
        (GOOD[:-5].encode(), "end of input"),
        (GOOD.encode() * 2, "expected end of input"),
        (GOOD.encode("utf-16"), "UTF-16"),
        (GOOD.replace("x", "\xe9").encode("latin-1"), "UTF-8"),
        (GOOD.replace('"', "'").encode(), "double quotes"),
        (GOOD.replace("2]}", "2,\n]}").encode(), "line 2, column 1"),
        (b"// a note\n" + GOOD.encode(), "no comments"),
        (GOOD.replace('"data"', '"name": "y", "data"').encode(), "'name' twice"),
        (b"[" * 100000 + b"]" * 100000, "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json(server, body, words):
    assert words in server.post(URL, body).error(400)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([tensor("x", [1], "float32")], "must be one of FP32"),
        ([tensor("x", [1, 2], shape=[3])], "has 2 items, not 3"),
        ([tensor("x", [[1, 2], [3]])], "1 items in dimension 1"),
        ([tensor("x", [[1, 2, 3], [4, 5, 6]], shape=[3, 2])], "2 items in dimension 0"),
        ([tensor("x", [1], shape=[-1])], "from 0 up, and is -1"),
        ([tensor("x", [1], shape=[1] * 33)], "32 dimensions"),
        ([tensor("x", [1], shape=[2**31])], "has 1 items"),
        ([tensor("x", [], shape=[2**32, 2**32])], "beyond the limit"),
        ([tensor("x", [], shape=[0, 2**62])], "beyond the limit"),
        ([tensor("x", [], "BYTES", [2**30, 0])], "beyond the limit"),
        ([tensor(str(i), [], "BYTES", [2**20, 0]) for i in range(2)], "BYTES elements"),
        ([tensor("x", [], "BYTES", [2**20, *[1] * 30, 0])], "1048576 lists"),
        ([tensor(str(i), [], "BYTES", [2**19, 1, 0]) for i in range(2)], "lists of them"),
        ([tensor(str(i), []) for i in range(4097)], "more than 4096 inputs"),
        (
            [tensor("x", [0, 1.5], "INT32")],
            "element 1 of input 'x' must be a value that fits INT32",
        ),
        ([tensor("x", [128], "INT8")], "fits INT8, and is 128"),
        ([tensor("x", [-1], "UINT64")], "fits UINT64"),
        ([tensor("x", [2**63], "INT64")], "fits INT64"),
        ([tensor("x", [2.0**53 + 2], "INT64")], "fits INT64"),
        ([tensor("x", [1e39])], "fits FP32"),
        ([tensor("x", [65520], "FP16")], "fits FP16"),
        ([tensor("x", [2], "BOOL")], "fits BOOL"),
        ([tensor("x", ["1"])], "the string '1'"),
        ([tensor("x", [None])], "is null"),
        ([tensor("x", [1], "BYTES")], "must be a string"),
        ([tensor("x", [1])] * 2, "named twice"),
        ([tensor("x", None, shape=[1])], 'has no "data"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs(server, inputs, words):
    assert words in server.infer("echo", *inputs).error(400)


@pytest.mark.parametrize(
    ("datatype", "size", "data", "words"),
    [
        ("FP32", 8, bytes(8), "binary_data_size is 8, not 4"),
        ("FP32", 4, bytes(3), "only 3 bytes are left"),
        ("FP32", 4, bytes(6), "2 bytes of binary data"),
        ("FP32", -4, b"", "from 0 up"),
        ("BOOL", 1, b"\2", "0 or 1"),
        ("BYTES", 2, bytes(2), "ends inside element 0"),
        ("BYTES", 5, struct.pack("<I", 2**32 - 1) + b"a", "ends inside element 0"),
        ("BYTES", 5, bytes(5), "goes on after"),
    ],
)
def test_bad_binary_data(server, datatype, size, data, words):
    entry = tensor("x", None, datatype, [1]) | {"parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [entry]}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    assert words in server.post(URL, head + data, headers=headers).error(400)


@pytest.mark.parametrize(("length", "words"), [("999", "has only"), ("-1", "must be a count")])
def test_a_bad_json_length(server, length, words):
    headers = {"Inference-Header-Content-Length": length}
    assert words in server.post(URL, GOOD.encode(), headers=headers).error(400)


def test_choosing_outputs(server):
    inputs = [tensor(name, [value]) for value, name in enumerate("abc")]
    reply = server.infer("echo", *inputs, outputs=[{"name": "c"}, {"name": "a"}])
    assert list(reply.outputs().items()) == [("c", [2]), ("a", [0])]
    assert "Its outputs: 'a', 'b', 'c'" in server.infer(
        "echo", *inputs, outputs=[{"name": "d"}]
    ).error(400)
