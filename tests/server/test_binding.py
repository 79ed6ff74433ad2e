"""No input reaches the wrong parameter silently, and no parameter of a request is lost."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, place, spec, tensor, text

JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF"
BASE64 = {"parameters": {"content_type": "base64"}}
RAW = {"Inference-Header-Content-Length": "0"}


def only(reply):
    (data,) = reply.outputs().values()
    return data[0]


def warning(reply):
    return reply.json().get("parameters", {}).get("warning")


def test_an_index_in_the_name_is_the_position(server, served):
    inputs = tensor("INPUT__1", [2]), tensor("INPUT__0", [5])
    reply = server.infer("script", *inputs)
    assert (only(reply), warning(reply)) == (3, None)
    wanted = [{"name": "OUTPUT__1"}, {"name": "OUTPUT__0"}]
    reply = server.infer(served("subtract"), *inputs, outputs=wanted)
    assert reply.outputs() == {"OUTPUT__1": [7], "OUTPUT__0": [3]}
    reply = server.infer("arguments", tensor("x__2", [2]), tensor("y__0", [0]))
    assert reply.outputs() == {"a": [0], "c": [2]}


def test_an_index_counts_in_a_configuration_too(server, served):
    inputs, outputs = [spec("IN__1", 1), spec("IN__0", 1)], [spec("OUT__1", 1)]
    name = served("subtract", inputs=inputs, outputs=outputs)
    assert server.infer(name, tensor("IN__1", [2]), tensor("IN__0", [5])).outputs() == {
        "OUT__1": [7]
    }


def test_indexes_from_one_still_give_the_order(server):
    reply = server.infer("script", tensor("in__2", [2]), tensor("in__1", [5]))
    assert only(reply) == 3 and "only the order" in warning(reply)


def test_an_index_moves_no_input_that_has_a_plainer_place(server, served):
    name = served("optional")
    reply = server.infer(name, tensor("in__1", [1]))
    assert only(reply) == "(False, True, [])" and "only the order" in warning(reply)
    reply = server.infer(name, tensor("a", [1]), tensor("feature__1", [1]))
    assert only(reply) == "(False, True, ['feature__1'])"


def test_a_list_parameter_is_never_mixed_with_another_clients(server, served):
    name = served("censor", batching={"max_batch_size": 8, "max_wait_ms": 50})

    def ask(number):
        words = ["a"] * (1 + number % 2)
        banned = [str(number)] * len(words)
        reply = server.infer(name, text("texts", *words), parameters={"banned": banned})
        assert only(reply) == f"a without {banned}"

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(24)))


def test_a_parameter_cannot_stand_in_for_a_declared_tensor(server, served):
    name = served("subtract", inputs=[spec("a", 1), spec("b", 1)])
    reply = server.infer(name, tensor("a", [1]), parameters={"b": 1})
    assert "declared as an input" in reply.error(400)


def test_a_model_that_takes_text_gets_the_base64_of_what_is_none(server, served):
    encoded = base64.b64encode(JPEG).decode()
    assert encoded in only(server.infer(served("sample"), text("prompt", encoded) | BASE64))


def test_generate_joins_lists_item_by_item(server, served):
    reply = server.post(f"/v2/models/{served('groups')}/generate", b"{}")
    assert ["a", "b", "c", "d"] in reply.json().values()


def test_a_guess_is_told_to_the_client_and_logged_once(server, served):
    name = served("rerank")
    for _ in range(2):
        reply = server.infer(name, text("documents", "d"), text("question", "q"))
        assert warning(reply) == "only the order binds 'documents', 'question' to 'query', 'docs'"
    assert server.wait_for("binding_in_doubt", model=name)["message"] == warning(reply)
    assert len(server.events("binding_in_doubt", model=name)) == 1
    assert warning(server.infer(name, text("docs", "d"), text("question", "q"))) is None
    assert warning(server.infer("double", tensor("image", [1]))) is None


def test_strict_names(files, tmp_path):
    place(files / "clients.pt", tmp_path / "rerank.pt", method="rerank")
    with Server("--model-repository", tmp_path, "-n", 1, "--strict-names") as server:
        error = server.infer("rerank", text("documents", "d"), text("question", "q")).error(400)
        assert "--strict-names" in error and "'query', 'docs'" in error
        inputs = text("docs", "d"), text("query", "q")
        assert only(server.infer("rerank", *inputs)) == "(['q'], ['d'])"
        assert "'top'" in server.infer("rerank", *inputs, parameters={"top": 1}).error(400)
        assert (
            only(server.infer("rerank", text("a__1", "d"), text("a__0", "q"))) == "(['q'], ['d'])"
        )


@pytest.mark.parametrize(
    ("where", "parameters", "words"),
    [
        ("request", {"sequence_id": 7, "sequence_start": True}, "sequence"),
        ("request", {"sequence_id": "a"}, "sequence"),
        ("request", {"classification": 2}, "outputs"),
        ("input", {"shared_memory_region": "r"}, "shared memory"),
        ("output", {"shared_memory_region": "r"}, "shared memory"),
        ("output", {"classification": -1}, "whole number"),
        ("input", {"content_type": "base64"}, "must be BYTES"),
    ],
)
def test_what_would_change_the_answer_is_refused(server, where, parameters, words):
    parts = {"input": tensor("x", [1]), "output": {"name": "output_0"}, "request": {}}
    parts[where]["parameters"] = parameters
    reply = server.infer("double", parts["input"], outputs=[parts["output"]], **parts["request"])
    assert words in reply.error(400)


def test_an_extension_that_is_turned_off_is_no_fault(server):
    unused = {"sequence_id": 0, "sequence_start": False, "content_type": "np", "priority": 0}
    reply = server.infer("double", tensor("x", [1]), parameters=unused)
    assert (only(reply), warning(reply)) == (2, None)


def test_a_list_of_tensors(server, served):
    name = served("detect")
    assert (
        only(server.infer(name, tensor("images", [[1, 2], [3, 4]]))) == "[[1.0, 2.0], [3.0, 4.0]]"
    )
    items = tensor("images.1", [[3]]), tensor("images.0", [1, 2])
    assert only(server.infer(name, *items)) == "[[1.0, 2.0], [[3.0]]]"
    assert "no gaps" in server.infer(name, items[0]).error(400)
    assert "more than one" in server.infer(name, items[1], tensor("images", [[1]])).error(400)
    assert "as list[Tensor]" in server.infer(name, text("images", "a")).error(400)


def test_a_dict_of_tensors(server, repository, files):
    place(files / "features.pt", repository / "features.pt")
    assert server.load("features").status == 200
    for prefix in ("", "features."):
        inputs = tensor(f"{prefix}b", [2]), tensor(f"{prefix}a", [5])
        assert only(server.infer("features", *inputs)) == 3


def test_parameters_bind_by_name(server, served):
    name, prompt = served("sample"), text("anything", "p")
    parameters = {"max_tokens": 3.0, "temperature": 0, "stop": "."}
    assert only(server.infer(name, prompt, parameters=parameters)) == "('p', 3, 0.0, ['.'])"
    reply = server.infer(name, prompt, parameters={"max_token": 3, "temperature": "0.5"})
    assert only(reply) == "('p', 16, 0.5, None)"
    assert warning(reply) == "the model has no parameter for 'max_token'"


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"max_tokens": 2.5}, "takes 'max_tokens' as int, but the request has 2.5"),
        ({"max_tokens": True}, "has true"),
        ({"temperature": "warm"}, "the string 'warm'"),
        ({"stop": [1]}, "as list[str]"),
        ({"prompt": "q"}, "more than one value for 'prompt'"),
    ],
)
def test_parameters_that_do_not_fit(server, served, parameters, words):
    reply = server.infer(served("sample"), text("prompt", "p"), parameters=parameters)
    assert words in reply.error(400)


def test_parameters_stay_out_of_kwargs(server):
    reply = server.infer("echo", tensor("x", [1]), parameters={"trace": "t"})
    assert reply.outputs() == {"x": [1]} and "'trace'" in warning(reply)


@pytest.mark.parametrize(
    "image",
    [
        text("image", base64.b64encode(JPEG).decode()) | BASE64,
        text("image", base64.urlsafe_b64encode(JPEG).decode().rstrip("=")) | BASE64,
        tensor("image", [{"b64": base64.encodebytes(JPEG).decode()}], "BYTES"),
    ],
)
def test_json_carries_bytes_both_ways(server, served, image):
    size, echoed = server.infer(served("decode"), image).json()["outputs"]
    assert size["data"] == [len(JPEG)] and echoed["parameters"] == BASE64["parameters"]
    assert base64.b64decode(echoed["data"][0]) == JPEG


def test_base64_is_bytes_even_if_it_could_be_text(server, served):
    reply = server.infer(served("rerank"), text("query", "YQ==") | BASE64, text("docs", "YQ=="))
    assert only(reply) == "([b'a'], ['YQ=='])"
    reply = server.infer("echo", text("x", "a"), outputs=[{"name": "x"} | BASE64])
    assert only(reply) == "YQ=="


@pytest.mark.parametrize("data", ["Y", "Y=Q=", "YQ*=", "\xe9\xe9"])
def test_what_is_not_base64(server, data):
    assert "not base64" in server.infer("echo", text("x", data) | BASE64).error(400)


def raw(server, model, body):
    reply = server.post(f"/v2/models/{model}/infer", body, headers=RAW)
    assert reply.status == 200, reply.body
    end = int(reply.headers["Inference-Header-Content-Length"])
    return json.loads(reply.body[:end])["outputs"], reply.body[end:]


def test_a_raw_body(server, served):
    _, data = raw(server, served("decode"), JPEG)
    assert data == struct.pack("<qI", len(JPEG), len(JPEG)) + JPEG
    floats = struct.pack("<4f", 1, 2, 3, 4)
    for declared, shape in (((-1, 2), [2, 2]), ((-1, -1), [1, 4]), ((4,), [4])):
        (output,), data = raw(server, served("scores", inputs=[spec("x", *declared)]), floats)
        assert (output["shape"], data) == (shape, floats)


def test_a_raw_body_that_does_not_fit(server, served):
    for model, words in (
        (served("subtract"), "is one input"),
        (served("scores"), 'Declare "inputs"'),
        (served("scores", inputs=[spec("x", -1, 2)]), "is 12, not 8"),
    ):
        assert words in server.post(f"/v2/models/{model}/infer", bytes(12), headers=RAW).error(400)
