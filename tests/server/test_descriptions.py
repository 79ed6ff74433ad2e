"""What Triton's tools read: metadata, the configuration, statistics and classification."""

import re
import subprocess
import time

import numpy as np
import pytest
from harness import Server, spec, tensor, text
from test_tritonclient import make_input
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

BATCHED = {
    "inputs": [spec("x", -1, 3)],
    "outputs": [spec("y", -1, 3, labels=["ant", "bee", "cat"])],
    "batching": {"max_batch_size": 8, "max_wait_ms": 0.1},
}


def test_annotations_describe_a_model_before_its_first_call(triton, served):
    metadata = triton.get_model_metadata(served("sample"))
    assert metadata["inputs"] == [
        spec("prompt", 1, datatype="BYTES"),
        spec("max_tokens", 1, datatype="INT64"),
        spec("temperature", 1, datatype="FP64"),
        spec("stop", -1, datatype="BYTES"),
    ]
    assert metadata["outputs"] == [spec("output_0", datatype="BYTES")]
    config = triton.get_model_config(served("sample"))
    assert [each["optional"] for each in config["input"]] == [False, True, True, True]
    assert config["input"][0]["data_type"] == "TYPE_STRING"


def test_a_warm_up_describes_a_model(triton, served):
    name = served("scores", warmup={"inputs": [tensor("image", [[1]], "INT32")]})
    metadata = triton.get_model_metadata(name)
    assert metadata["inputs"] == [
        spec("x", -1, -1, datatype="INT32"),
        spec("offset", -1, datatype="UNKNOWN"),
    ]
    assert metadata["outputs"] == [spec("output_0", -1, -1, datatype="INT32")]


def test_a_generator_warms_up_and_describes_its_items(triton, served):
    name = served("steps", warmup={"inputs": [tensor("count", [2], "INT64")]})
    assert spec("half", -1) in triton.get_model_metadata(name)["outputs"]
    assert triton.get_model_config(name)["model_transaction_policy"] == {"decoupled": True}


@pytest.mark.full
def test_an_export_describes_itself(files):
    with Server("--model", f"m={files}/structured.pt2", "-n", 1) as server:
        metadata = server.get("/v2/models/m").json()
        assert metadata["inputs"] == [spec("x", -1, 3), spec("extras.0", 1, datatype="INT64")]
        assert metadata["outputs"] == [
            spec("sums", -1),
            spec("pair.0", -1, 3, datatype="BOOL"),
            spec("pair.1", -1, 3, datatype="FP64"),
        ]
        reply = server.infer("m", tensor("extras.0", [1], "INT64"), tensor("x", [[1, 2, 3]] * 4))
        assert list(reply.outputs()) == [each["name"] for each in metadata["outputs"]]
        assert reply.outputs()["sums"] == [7] * 4


def test_traffic_does_not_change_the_metadata(server, configured):
    name = configured(method="arguments")
    before = server.get(f"/v2/models/{name}").json()
    assert [each["name"] for each in before["inputs"]] == ["a", "b", "c"]
    server.infer(name, tensor("a", [[1]], "INT32")).outputs()
    assert server.get(f"/v2/models/{name}").json() == before


def test_the_configuration(triton, served):
    name = served("scores", **BATCHED)
    assert triton.get_model_config(name, "1") == {
        "name": name,
        "platform": "pytorch_package",
        "backend": "pyplex",
        "max_batch_size": 8,
        "input": [
            {
                "name": "x",
                "data_type": "TYPE_FP32",
                "dims": [3],
                "format": "FORMAT_NONE",
                "optional": False,
            }
        ],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [3]}],
        "dynamic_batching": {"max_queue_delay_microseconds": 100},
        "model_transaction_policy": {"decoupled": False},
    }
    config = triton.get_model_config(served("scores", inputs=[spec("x", -1, 2)]))
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, 2])
    with pytest.raises(InferenceServerException, match="there is no model"):
        triton.get_model_config("absent")


@pytest.mark.parametrize(("batching", "inferences"), [(None, 2), ({"max_batch_size": 8}, 6)])
def test_statistics(server, triton, configured, batching, inferences):
    name = configured(method="rows", batching=batching)
    start = time.time()
    for _ in range(2):
        server.infer(name, tensor("x", [1, 2, 3])).outputs()
    server.infer(name, text("nothing", "a"), tensor("x", [1])).error(400)
    (stats,) = triton.get_inference_statistics(name)["model_stats"]
    assert (stats["name"], stats["version"]) == (name, "1")
    assert (stats["inference_count"], stats["execution_count"]) == (inferences, 2)
    assert start - 1 <= stats["last_inference"] / 1000 <= time.time()
    totals = stats["inference_stats"]
    assert (totals["success"]["count"], totals["fail"]["count"]) == (2, 1)
    parts = [totals[key] for key in ("queue", "compute_input", "compute_infer", "compute_output")]
    assert [part["count"] for part in parts] == [2] * 4 and parts[2]["ns"] > 0
    assert sum(part["ns"] for part in parts) == pytest.approx(totals["success"]["ns"], rel=0.01)
    assert stats in triton.get_inference_statistics()["model_stats"]


def classify(triton, model, output, scores, count):
    wanted = InferRequestedOutput(output, class_count=count)
    result = triton.infer(model, [make_input("x", scores)], outputs=[wanted])
    return result.as_numpy(output).astype(str).tolist()


def test_classification(triton, served):
    scores = np.float32([[1, 3, 2], [np.nan, 5, 5]])
    assert classify(triton, served("scores", **BATCHED), "y", scores, 2) == [
        ["3.000000:1:bee", "2.000000:2:cat"],
        ["5.000000:1:bee", "5.000000:2:cat"],
    ]
    assert classify(triton, "echo", "x", np.int8([-1, 4]), 9) == ["4:1", "-1:0"]
    assert classify(triton, "echo", "x", np.float16([[1, 2]]), 1) == [["2.000000:1"]]
    fixed = served("scores", outputs=[spec("y", 1, 3)])
    assert classify(triton, fixed, "y", scores[:1], 1) == ["3.000000:1"]
    with pytest.raises(InferenceServerException, match="needs numbers, not BYTES"):
        classify(triton, "echo", "x", np.array(["a"], object), 1)


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        "-i http -b 2",
        pytest.param("-i grpc -b 2", marks=pytest.mark.grpc),
        pytest.param("-i grpc --streaming", marks=pytest.mark.grpc),
    ],
)
def test_perf_analyzer(server, served, client_tools, options):
    address = server.grpc if "grpc" in options else f"127.0.0.1:{server.port}"
    command = [client_tools["perf_analyzer"], "-m", served("scores", **BATCHED), "-u", address]
    command += [*options.split(), "--concurrency-range", "4", "--request-count", "200"]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"Request count: 200\b", report), report
    assert re.search(r"Successful request count: [1-9]", report), report
