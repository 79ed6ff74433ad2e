"""How inputs reach a model, how its results are named, and what a configuration changes."""

import json
import os

import pytest
from harness import Server, place, spec, tensor, text


def numbered(*names):
    return [tensor(name, [value]) for value, name in enumerate(names)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["c", "b", "a"], {"a": [2], "b": [1], "c": [0]}),
        (["c", "a"], {"a": [1], "c": [0]}),
        (["INPUT1", "INPUT0"], {"a": [0], "b": [1]}),
        (["b", "image"], {"a": [1], "b": [0]}),
    ],
)
def test_inputs_bind_by_name_else_by_order(server, names, expected):
    assert server.infer("arguments", *numbered(*names)).outputs() == expected


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["b"], "input 'a' is missing"),
        (["a", "cc"], "no place for input 'cc'. The model's inputs: 'a', 'b', 'c'"),
        (["1", "2", "3", "4"], "no place for input '4'"),
    ],
)
def test_inputs_that_do_not_bind(server, names, words):
    assert words in server.infer("arguments", *numbered(*names)).error(400)


def test_torchscript_binds_by_name_and_keeps_its_source_private(server):
    assert server.infer("script", *numbered("b", "a")).outputs() == {"output_0": [1]}
    error = server.infer("script", tensor("a", [[[1]]]), tensor("b", [1])).error(500)
    assert error.endswith("too many dimensions") and "Traceback" not in error


def test_annotations_choose_python_types(server):
    column = tensor("texts", [["a"], ["b"]], "BYTES")
    inputs = [text("text", "t"), column, text("blob", "b"), tensor("count", [3], "INT32")]
    assert server.infer("annotated", *inputs).outputs() == {
        "output_0": ["('t', ['a', 'b'], b'b', 3)"]
    }
    error = server.infer("annotated", text("text", "t", "u"), *inputs[1:]).error(400)
    assert error == "the model takes 'text' as str, but input 'text' is BYTES [2]"


@pytest.mark.parametrize("datatype", ["BOOL", "UINT8", "INT64", "FP16", "FP64"])
def test_numbers_become_what_the_annotation_says(server, datatype):
    inputs = [tensor(name, [1], datatype) for name in ("count", "scale", "flag")]
    assert server.infer("numbers", *inputs).outputs() == {"output_0": ["(1, 1.0, True)"]}


@pytest.mark.parametrize(
    ("name", "value", "datatype", "words"),
    [
        ("count", 2.5, "FP32", "as int, but input 'count' is not a whole INT64 at element 0"),
        ("count", "NaN", "FP32", "not a whole INT64"),
        ("count", "Infinity", "FP16", "not a whole INT64"),
        ("count", 2.0**63, "FP64", "not a whole INT64"),
        ("count", 2**63, "UINT64", "not a whole INT64"),
        ("flag", 2, "INT32", "as bool, but input 'flag' is not 0 or 1"),
        ("flag", 0.5, "FP32", "not 0 or 1"),
    ],
)
def test_numbers_that_do_not_fit_the_annotation(server, name, value, datatype, words):
    assert words in server.infer("numbers", tensor(name, [value], datatype)).error(400)


def test_lists_of_numbers_count_at_every_level(server, configured):
    cells = tensor("cells", [], "INT64", [2**20, 1, 0])
    assert "1048576 lists" in server.infer(configured(method="cube"), cells).error(400)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("tuple", {"output_0": [0, 1, 2, 3, 4, 5], "output_2": [0, 3, 1, 4, 2, 5]}),
        ("named", {"low": [0], "high": [5]}),
        ("nested", {"a.b": [0, 1, 2, 3, 4, 5], "c.0": [1], "c.1": [2.5], "d": [True, False]}),
        ("rows", {"label": ["cat", "dog"], "score": [0.5, 1]}),
    ],
)
def test_output_names(server, kind, expected):
    assert server.infer("result", text("kind", kind)).outputs() == expected


@pytest.mark.parametrize(
    ("kind", "words"), [("complex", "complex64"), ("object", "builtins.object")]
)
def test_results_that_the_protocol_cannot_carry(server, kind, words):
    assert words in server.infer("result", text("kind", kind)).error(500)


def test_a_signature_orders_checks_and_names(server, configured):
    inputs, outputs = [spec("image", -1), spec("bias", 1)], [spec("scores", 2)]
    name = configured(pickle="model/other.pkl", inputs=inputs, outputs=outputs)
    metadata = server.get(f"/v2/models/{name}").json()
    assert (metadata["inputs"], metadata["outputs"]) == (inputs, outputs)

    bias = tensor("bias", [1])
    assert server.infer(name, bias, tensor("image", [1, 2])).outputs() == {"scores": [8, 15]}
    assert "'image' is missing" in server.infer(name, bias).error(400)
    assert "not one of the model's" in server.infer(name, bias, tensor("x", [1])).error(400)
    assert "says FP32 [-1]" in server.infer(name, bias, tensor("image", [1], "FP64")).error(400)
    assert "'scores' is FP32 [1]" in server.infer(name, bias, tensor("image", [1])).error(500)


def test_leaving_out_an_optional_input_moves_no_other(server, configured):
    inputs = [spec("p", 1), spec("q", 1) | {"optional": True}, spec("r", 1) | {"optional": True}]
    name = configured(method="arguments", inputs=inputs)
    assert server.infer(name, *numbered("r", "p")).outputs() == {"a": [1], "c": [0]}
    assert server.infer(name, *numbered("p", "q")).outputs() == {"a": [0], "b": [1]}

    name = configured(method="spread", inputs=inputs)
    assert server.infer(name, *numbered("p", "q")).outputs() == {"output_0": [0], "output_1": [1]}
    assert server.infer(name, *numbered("p", "r")).error(400) == "input 'q' is missing"


def test_an_environment_in_the_repository_is_found_and_is_no_model(server, repository, files):
    (repository / "venv/bin").mkdir(parents=True)
    (repository / "venv/pyvenv.cfg").touch()
    (repository / "conda/conda-meta").mkdir(parents=True)
    for name in ("venv", "conda"):
        assert "there is no model" in server.load(name).error(404)
    place(files / "double.pt", repository / "in_venv.pt", python="venv")
    assert f"no Python at '{repository}/venv'" in server.load("in_venv").error(400)


def test_eval_is_called_only_when_asked_for(server, configured):
    ones = tensor("x", [1] * 100)
    training, evaluating = configured(method="drop"), configured(method="drop", eval=True)
    assert 0 in server.infer(training, ones).outputs()["output_0"]
    assert server.infer(evaluating, ones).outputs()["output_0"] == [1] * 100
    assert server.events("model_in_training_mode", model=training)
    assert not server.events("model_in_training_mode", model=evaluating)


@pytest.mark.parametrize("warmup", [True, {"inputs": [tensor("x", [1])]}])
def test_warm_up_comes_before_the_first_request(server, configured, warmup):
    name = configured(method="count", inputs=[spec("x", -1)], warmup=warmup)
    assert server.infer(name, tensor("x", [1])).outputs()["output_0"][0] > 1


def test_a_configuration_saved_on_windows(server, repository, files):
    place(files / "methods.pt", repository / "windows/model.pt")
    config = '\ufeff{\r\n  "method": "rows",\r\n  "batching": {"max_batch_size": 4.0}\r\n}\r\n'
    (repository / "windows/pyplex.json").write_bytes(config.encode())
    assert server.load("windows").status == 200
    assert server.infer("windows", tensor("x", [1])).outputs()["y"] == [2]


def test_a_pipe_for_a_configuration_holds_up_no_load(server, repository, files):
    place(files / "double.pt", repository / "piped.pt")
    os.mkfifo(repository / "piped.pt.json")
    assert "piped.pt.json is not a regular file" in server.load("piped").error(400)


def zeros(datatype, shape, times=1):
    return json.dumps({"inputs": [spec("x", *shape, datatype=datatype)], "warmup": [True] * times})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('{"methd": "echo"}', "bad.pt.json: the configuration has the unknown key 'methd'"),
        ('{\n"method": "echo",\n}', "line 3, column 1"),
        ('{"eval": True}', "lower case"),
        ('{"eval": "yes"}', "eval must be true or false"),
        ('{"request_timeout": 0}', "seconds above 0"),
        ('{"batching": {"max_batch_size": 2.5}}', "max_batch_size must be a whole number"),
        ('{"inputs": [{"name": "x", "shape": [1]}]}', 'inputs[0] has no "datatype"'),
        ('{"warmup": true}', 'needs "inputs"'),
        (zeros("FP64", [1 << 31]), "input 'x' of shape [2147483648], the zeros for"),
        (zeros("BYTES", [1 << 20, 1]), "(--max-body-mib)"),
        (zeros("INT8", [1 << 27], times=3), "(--max-body-mib)"),
        pytest.param(
            json.dumps({"inputs": [spec(f"x{i}") for i in range(4097)]}),
            "inputs has more than 4096 entries",
            id="many inputs",
        ),
        ('{"pickle": "model.pkl"}', "PACKAGE/RESOURCE"),
        ('{"pickle": "model/absent.pkl"}', "holds no pickle"),
        ('{"method": "absent"}', "no attribute 'absent'"),
        ('{"method": "calls"}', "cannot be called"),
        ('{"python": "absent/bin/python"}', "absent/bin/python"),
    ],
)
def test_a_bad_configuration(server, repository, files, config, words):
    place(files / "methods.pt", repository / "bad.pt")
    (repository / "bad.pt.json").write_text(config)
    assert words in server.load("bad").error(400)
    assert server.get("/v2/health/ready").status == 200


@pytest.mark.full
def test_an_export_takes_its_keywords(files):
    with Server("--model", f"export={files}/export.pt2", "-n", 1) as server:
        for names in ("ab", "pq"):
            reply = server.infer("export", tensor(names[0], [5, 7]), tensor(names[1], [1, 2]))
            assert reply.outputs() == {"output_0": [4, 5]}


@pytest.mark.full
def test_one_process_serves_two_environments(files, export, tmp_path):
    oldest = os.environ["PYPLEX_TEST_OLDEST_PYTHON"]
    place(files / "methods.pt", tmp_path / "new.pt", method="versions")
    place(export(oldest) / "methods.pt", tmp_path / "old.pt", method="versions", python=oldest)
    with Server("--model-repository", tmp_path, "-n", 1) as server:
        old, new = (server.infer(name).outputs() for name in ("old", "new"))
        assert old["torch"][0].startswith("1.13") and new["torch"][0].startswith("2.")
        assert old["process"] == new["process"] == [server.process.pid]
