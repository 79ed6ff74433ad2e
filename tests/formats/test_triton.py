"""A Triton repository, unchanged."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from harness import tensor, text, wait_until
from torch.jit._script import script

pytestmark = pytest.mark.filterwarnings("ignore")

CONFIG = """
    backend: "python"
    max_batch_size: 4
    input [
      { name: "in.put", data_type: TYPE_INT32, dims: [ -1 ] },
      { name: "WORD" data_type: TYPE_STRING dims: 1 optional: true }  # a comment
    ]
    output { name: "OUT" data_type: TYPE_FP16 dims: [ -1 ] }
    output { name: "NOTE" data_type: TYPE_STRING dims: [ 1 ] }
    parameters: { key: "factor" value: { string_value: "3" } }
    instance_group [ { count: 2, kind: KIND_CPU } ]
"""
SCRIPT = """
    import json, os, pathlib
    import numpy as np
    import triton_python_backend_utils as pb_utils
    import beside, above

    class TritonPythonModel:
        def initialize(self, args):
            self.args = args
            self.config = json.loads(args["model_config"])
            output = pb_utils.get_output_config_by_name(self.config, "OUT")
            self.dtype = pb_utils.triton_string_to_numpy(output["data_type"])
            self.factor = int(self.config["parameters"]["factor"]["string_value"])
            pb_utils.Logger.log_info("100% ready")

        def execute(self, requests):
            return [self.answer(request, len(requests)) for request in requests]

        def answer(self, request, count):
            x = pb_utils.get_input_tensor_by_name(request, "in.put").as_numpy()
            word = pb_utils.get_input_tensor_by_name(request, "WORD")
            if x.min() < 0:
                code = pb_utils.TritonError.INVALID_ARG
                error = pb_utils.TritonError("negative", *[code] * int(x.min() == -1))
                return pb_utils.InferenceResponse(output_tensors=[], error=error)
            note = eval(word.as_numpy()[0, 0].decode()) if word else f"{len(x)} of {count}"
            return pb_utils.InferenceResponse(output_tensors=[
                pb_utils.Tensor("OUT", (x * self.factor).astype(self.dtype)),
                pb_utils.Tensor("NOTE", np.array([[note]] * len(x), dtype=object)),
            ])

        def finalize(self):
            name = self.args["model_instance_name"]
            pathlib.Path(pb_utils.get_model_dir(), f"{name}.log").touch()
"""


def numbers(*rows):
    return tensor("in.put", list(rows), "INT32")


@pytest.fixture
def python_model(model):
    def python_model(more="", versions=(1,), **config):
        files = {"config.pbtxt": CONFIG + more, "above.py": "import beside\nNAME = beside.NAME"}
        for n in versions:
            files |= {f"{n}/model.py": SCRIPT, f"{n}/beside.py": f"NAME = 'v{n}'"}
        return model(files, **config)

    return python_model


def evaluate(served, expression):
    return served(numbers([1]), tensor("WORD", [[expression]], "BYTES")).outputs()["NOTE"][0]


def test_the_python_backend(python_model):
    served = python_model().load()
    metadata = served.metadata()
    assert [(each["name"], each["datatype"], each["shape"]) for each in metadata["inputs"]] == [
        ("in.put", "INT32", [-1, -1]),
        ("WORD", "BYTES", [-1, 1]),
    ]
    assert metadata["outputs"][0] == {"name": "OUT", "datatype": "FP16", "shape": [-1, -1]}
    assert served(numbers([1, 2], [3, 4])).outputs() == {
        "OUT": [3, 6, 9, 12],
        "NOTE": ["2 of 1"] * 2,
    }
    assert served(numbers([-1])).error(400) == "negative"
    assert served(numbers([-2])).error(500).endswith("negative")
    assert "FP32" in served(tensor("in.put", [[1]])).error(400)
    assert "is not one of the model's" in served(numbers([1]), text("other", "a")).error(400)
    word = tensor("WORD", [["1"], ["1"]], "BYTES")
    assert "first dimensions" in served(numbers([1]), word).error(400)


def test_what_initialize_is_given_and_finalize(python_model):
    served = python_model(versions=[7]).load()
    args = json.loads(evaluate(served, "json.dumps(self.args)"))
    assert (args["model_name"], args["model_version"]) == (served.name, "7")
    assert args["model_repository"] == str(served.folder)
    config = json.loads(args["model_config"])
    assert (config["name"], config["input"][0]["dims"]) == (served.name, [-1])
    assert evaluate(served, "above.NAME") == "v7"
    assert not list(served.folder.glob("7/*.log"))
    served.unload()
    wait_until(lambda: len(list(served.folder.glob("7/*.log"))) == 2)


def test_a_batch_is_a_list_of_whole_requests(python_model):
    # A long wait makes a batch leave exactly when it is full.
    batching = "dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    served = python_model(batching, request_timeout=2400).load()
    served(numbers([0])).outputs()
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(served, map(numbers, [[1], [2, 3], [-1], [4]])))
    assert replies.pop(2).error(400) == "negative"
    assert [reply.outputs() for reply in replies] == [
        {"OUT": out, "NOTE": ["1 of 4"]} for out in ([3], [6, 9], [12])
    ]


def test_a_request_beyond_max_batch_size_is_split(python_model):
    outputs = python_model().load()(numbers(*[[n] for n in range(6)])).outputs()
    assert outputs == {"OUT": [0, 3, 6, 9, 12, 15], "NOTE": ["4 of 1"] * 4 + ["2 of 1"] * 2}


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", ["10"]),
        ("latest { num_versions: 2 }", ["2", "10"]),
        ("all {}", ["1", "2", "10"]),
        ("specific { versions: [1, 2] }", ["1", "2"]),
    ],
)
def test_the_version_policy(python_model, policy, versions):
    served = python_model(f"version_policy {{ {policy} }}", versions=(1, 2, 10)).load()
    assert served.metadata()["versions"] == versions
    assert evaluate(served, "beside.NAME") == f"v{versions[-1]}"


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ("sequence_batching { control_input [ { name: 'START' } ] }", "sequence_batching"),
        ("ensemble_scheduling { step [ { model_name: 'a' } ] }", "ensemble_scheduling"),
        ("batch_input [ { kind: BATCH_ELEMENT_COUNT } ]", "batch_input"),
        ("model_transaction_policy { decoupled: True }", "decoupled"),
        ("input { name: 'S' data_type: TYPE_INT32 is_shape_tensor: true }", "is_shape_tensor"),
        ("input { name: 'S' }", "no data_type"),
        ("input { name: 'WORD' data_type: TYPE_INT32 }", "a name of its own"),
        ("max_bach_size: 1", "max_bach_size"),
        ("default_model_filename: 'other.py'", "other.py"),
        ("version_policy { latest { num_versions: 0 } }", "config.pbtxt"),
    ],
)
def test_what_is_refused_is_named(python_model, more, named):
    assert named in python_model(more).refusal()


def test_another_backend_is_refused_by_name(model):
    onnx = model({"config.pbtxt": 'platform: "onnxruntime_onnx"', "1/model.onnx": ""})
    assert "the backend 'onnxruntime_onnx'" in onnx.refusal()


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("pb_utils.InferenceRequest(model_name='a')", "BLS"),
        ("pb_utils.MetricFamily", "MetricFamily"),
    ],
)
def test_a_part_of_the_module_that_is_lacking_is_named(python_model, expression, named):
    reply = python_model().load()(numbers([1]), tensor("WORD", [[expression]], "BYTES"))
    assert named in reply.error(500)


def test_a_model_that_completes_its_own_configuration_shares_its_weights(model):
    source = """
        import torch, triton_python_backend_utils as pb_utils
        class TritonPythonModel:
            @staticmethod
            def auto_complete_config(config):
                config.add_input({"name": "X", "data_type": "TYPE_FP32", "dims": [1]})
                config.add_output({"name": "Y", "data_type": "TYPE_FP32", "dims": [1]})
                return config
            def initialize(self, args):
                self.net = torch.nn.Linear(512, 512, bias=False)
                torch.nn.init.ones_(self.net.weight)
            async def execute(self, requests):
                x = torch.from_dlpack(requests[0].inputs()[0].to_dlpack())
                y = torch.to_dlpack(self.net(x.expand(512))[:1])
                return [pb_utils.InferenceResponse([pb_utils.Tensor.from_dlpack("Y", y)])]
    """
    served = model({"1/model.py": source}).load()
    assert served(tensor("X", [2])).outputs() == {"Y": [1024]}
    assert served.shared_bytes() == [(4 * 512 * 512, 2)]


class Subtract(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.99)

    def forward(self, a, b):
        return self.dropout(a - b), torch.full_like(a, a.dim())


class ByKey(torch.nn.Module):
    def forward(self, inputs: dict[str, torch.Tensor]):
        return inputs["first"] - inputs["second"], inputs["first"].new_full([1, 1], 2)


class Shout(torch.nn.Module):
    def forward(self, words: list[str]):
        return [word.upper() for word in words]


def libtorch_model(model, module, inputs, outputs, more="", fields="data_type: TYPE_FP32 dims: 1"):
    lines = [f'input {{ name: "{name}" {fields} }}' for name in inputs]
    lines += [f'output {{ name: "{name}" {fields} }}' for name in outputs]
    config = "\n".join(['platform: "pytorch_libtorch" max_batch_size: 2', *lines, more])
    served = model({"config.pbtxt": config})
    (served.folder / "1").mkdir()
    script(module).save(served.folder / "1/model.pt")
    return served


@pytest.mark.parametrize(
    ("module", "inputs", "first", "second", "outputs"),
    [
        (Subtract, ["b", "a"], "a", "b", ["out", "rank"]),
        (Subtract, ["x__1", "y__0"], "y__0", "x__1", ["rank__1", "out__0"]),
        (Subtract, ["b", "other"], "b", "other", ["out", "rank"]),
        (ByKey, ["second", "first"], "first", "second", ["out", "rank"]),
    ],
)
def test_libtorch_binds_by_tritons_rules(model, module, inputs, first, second, outputs):
    served = libtorch_model(model, module(), inputs, outputs).load()
    answer = served(tensor(second, [[2]]), tensor(first, [[5]])).outputs()
    assert {name.partition("__")[0]: data for name, data in answer.items()} == {
        "out": [3],
        "rank": [2],
    }


def test_libtorch_reshapes_and_batches(server, model):
    fields = "data_type: TYPE_FP32 dims: 1 reshape { shape: [] }"
    batching = "dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    served = libtorch_model(model, Subtract(), "ab", ["out", "rank"], batching, fields)
    served.write(request_timeout=2400).load()

    def ask(*values):
        rows = [[value] for value in values]
        return served(tensor("a", rows), tensor("b", [[1]] * len(rows)))

    assert ask(1, 2, 3).outputs() == {"out": [0, 1, 2], "rank": [1, 1, 1]}
    with ThreadPoolExecutor() as threads:
        first, second = (reply.json()["outputs"][0] for reply in threads.map(ask, (5, 7)))
    assert (first["data"], second["data"], first["shape"]) == ([4], [6], [1, 1])
    assert server.metric(f'pyplex_batch_rows_sum{{model="{served.name}"}}') == 2


def test_libtorch_takes_text(model):
    served = libtorch_model(
        model, Shout(), ["in"], ["out"], fields="data_type: TYPE_STRING dims: 1"
    )
    assert served.load()(tensor("in", [["a"], ["b"]], "BYTES")).outputs() == {"out": ["A", "B"]}


def test_libtorch_shares_its_weights(model):
    served = libtorch_model(model, torch.nn.Linear(1, 1 << 18), ["input"], ["out"]).load()
    assert [count for size, count in served.shared_bytes() if size >= 2 << 20] == [2]


def test_inputs_that_do_not_fit_forward_are_refused(model):
    assert "do not fit forward(a, b)" in libtorch_model(model, Subtract(), "xyz", "o").refusal()


def test_a_pyplex_json_with_inputs_replaces_a_saved_models_config(model):
    served = libtorch_model(model, Subtract(), "ab", "o", "sequence_batching {}")
    inputs = [{"name": name, "datatype": "FP32", "shape": [1]} for name in "ab"]
    served.write(inputs=inputs, eval=True).load()
    assert served(tensor("a", [5]), tensor("b", [2])).outputs()["output_0"] == [3]


def test_run_takes_a_models_folder(python_model, pyplex, tmp_path):
    (tmp_path / "x.json").write_text("[[1, 2]]")
    pyplex("run", python_model(versions=(2, 10)).folder, "-i", "x.json", "-o", "OUT=y.npy")
    assert numpy.load(tmp_path / "y.npy").tolist() == [[3, 6]]
