"""The protocol, as NVIDIA's client speaks it."""

import os
import subprocess

import ml_dtypes
import numpy as np
import pytest
from harness import ROOT, Server, tensor
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def make_input(name, array, binary=True):
    made = InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, binary_data=binary)
    return made


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False], [False, True]])
    if dtype in INTEGERS:
        return np.array([[np.iinfo(dtype).min, 0], [1, np.iinfo(dtype).max]], dtype)
    info = np.finfo(dtype)
    values = [info.min, info.max, info.smallest_subnormal, -0.0, 1 / 3, np.inf, -np.inf, np.nan]
    return np.array(values, dtype).reshape(2, 4)


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("double") and triton.is_model_ready("double", "1")
    assert not triton.is_model_ready("double", "2") and not triton.is_model_ready("absent")
    metadata = triton.get_server_metadata()
    assert metadata["name"] == "pyplex"
    assert {"binary_tensor_data", "model_repository", "statistics"} <= set(metadata["extensions"])
    assert triton.get_model_metadata("script")["platform"] == "pytorch_torchscript"
    with pytest.raises(InferenceServerException, match="there is no model 'absent'"):
        triton.get_model_metadata("absent")


@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float16", "float32", "float64"])
def test_each_datatype_comes_back_bit_for_bit(triton, dtype, binary_in, binary_out):
    array = extremes(dtype)
    wanted = InferRequestedOutput("x", binary_data=binary_out)
    result = triton.infer("echo", [make_input("x", array, binary_in)], outputs=[wanted]).as_numpy(
        "x"
    )
    assert (result.dtype, result.shape) == (array.dtype, array.shape)
    assert result.tobytes() == array.tobytes()


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "FP16"), (ml_dtypes.bfloat16, "BF16")])
def test_16_bit_floats_convert_as_numpy_does(server, triton, dtype, name):
    every = np.arange(65536, dtype=np.uint16).view(dtype)
    every = every[np.isfinite(every.astype(np.float32))]
    result = triton.infer("echo", [make_input("x", every)])
    assert result.as_numpy("x").tobytes() == every.tobytes()

    # Each value, and each tie between two neighbours.
    exact = np.sort(every.astype(np.float64))
    values = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2])
    echoed = server.infer("echo", tensor("x", values.tolist(), name)).outputs()["x"]
    assert np.array_equal(np.float32(echoed), values.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("binary", [False, True])
def test_text(triton, binary):
    texts = np.array([["", 'a "b"\\\n\0'], ["h\xe9llo \u2028", "\U0001f600"]], object)
    wanted = InferRequestedOutput("x", binary_data=binary)
    result = triton.infer("echo", [make_input("x", texts, binary)], outputs=[wanted]).as_numpy("x")
    assert result.tolist() == [[t.encode() if binary else t for t in row] for row in texts]


def test_bytes_that_are_not_text(triton):
    blobs = make_input("x", np.array([b"\xff\xd8\0", b"plain"], object))
    assert triton.infer("echo", [blobs]).as_numpy("x").tolist() == [b"\xff\xd8\0", b"plain"]
    with pytest.raises(InferenceServerException, match=r"not UTF-8.*binary_data"):
        triton.infer("echo", [blobs], outputs=[InferRequestedOutput("x", binary_data=False)])


def test_mixed_forms_odd_offsets_scalars_and_empty_tensors(triton):
    arrays = {
        "odd": np.array([1, 2, 3], np.uint8),
        "json": np.array([[1.5]], np.float32),
        "unaligned": np.array([1e300, -2], np.float64),
        "scalar": np.array(7, np.int64),
        "empty": np.zeros((0, 3), np.float32),
    }
    inputs = [make_input(name, array, name != "json") for name, array in arrays.items()]
    result = triton.infer("echo", inputs, request_id="r1")
    assert result.get_response()["id"] == "r1"
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


@pytest.mark.parametrize("coding", [None, "gzip"])
@pytest.mark.parametrize("padding", ["", "1", "123"])
def test_binary_tensors_lie_in_the_body(triton, padding, coding):
    inputs = [make_input(name, np.zeros(5, np.float32)) for name in ("first", "second")]
    result = triton.infer("gap", inputs, request_id=padding, request_compression_algorithm=coding)
    assert (result.as_numpy("output_0"), result.as_numpy("output_1")) == (20, 0)


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compression_both_ways(triton, coding):
    array = np.arange(300000, dtype=np.float32)
    result = triton.infer(
        "double",
        [make_input("x", array)],
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    np.testing.assert_array_equal(result.as_numpy("output_0"), array * 2)


def test_the_repository(triton, configured):
    name = configured(method="echo")
    entry = {"name": name, "version": "1", "state": "READY", "reason": ""}
    assert entry in triton.get_model_repository_index()
    triton.unload_model(name)
    assert not triton.is_model_ready(name) and triton.is_server_ready()
    assert (
        entry | {"state": "UNAVAILABLE", "reason": "unloaded"}
        in triton.get_model_repository_index()
    )
    triton.load_model(name)
    assert triton.is_model_ready(name)
    with pytest.raises(InferenceServerException, match="a model is code"):
        triton.load_model(name, config="{}", files={"file:1/model.pt": b"anything"})


def run_python(python, *arguments):
    return subprocess.run(
        [python, "-B", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


LOAD = """
import sys, numpy, torch
from torch.package import PackageImporter
torch.set_grad_enabled(False)
model = PackageImporter(sys.argv[1]).load_pickle("model", "model.pkl")
"""


@pytest.mark.full
def test_resnet_18(connect_triton, torch_python, tmp_path):
    run_python(torch_python, ROOT / "examples/resnet/package.py", tmp_path)
    package, image, scores = (tmp_path / name for name in ("resnet.pt", "image.npy", "scores.npy"))
    stock = LOAD + "numpy.save(sys.argv[3], model(torch.from_numpy(numpy.load(sys.argv[2]))))"
    run_python(torch_python, "-c", stock, package, image, scores)
    with Server("--model", f"resnet={package}", "-n", 2) as server:
        for binary in (False, True):
            result = connect_triton(server).infer(
                "resnet", [make_input("image", np.load(image), binary)]
            )
            np.testing.assert_allclose(result.as_numpy("output_0"), np.load(scores), 1e-5, 1e-5)


@pytest.mark.full
def test_distilbert(connect_triton, tmp_path):
    python, package = os.environ["PYPLEX_TEST_LIBRARIES_PYTHON"], tmp_path / "sentiment.pt"
    texts = ["A warm, funny film.", "Dull, and far too long.", "Tr\xe8s bien \U0001f600", ""]
    run_python(python, ROOT / "examples/sentiment/package.py", package)
    expected = run_python(
        python, "-c", LOAD + "print(*model(sys.argv[2:]))", package, *texts
    ).split()
    assert expected[:2] == ["POSITIVE", "NEGATIVE"]
    with Server("--model", f"sentiment={package}", "-n", 2, "--python", python) as server:
        result = connect_triton(server).infer(
            "sentiment", [make_input("texts", np.array(texts, object))]
        )
    assert [label.decode() for label in result.as_numpy("output_0")] == expected
