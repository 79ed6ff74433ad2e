"""Frozen: see README.md. The routes and flags for Triton's and OpenAI's clients."""

import json

import pytest
from harness import Server
from test_server import includes

MODEL = """
class Model:
    def recite(self, prompt: str, max_tokens: int = 9):
        yield from prompt.split()[:max_tokens]

    def embed(self, texts: list[str]):
        return [[float(len(text)), 0.5] for text in texts]

    def count_tokens(self, texts):
        return [len(text) for text in texts]

    def subtract(self, a: int, b: int, blob: bytes = b""):
        return a - b + len(blob)

def load():
    return Model()
"""
LABELLED = [{"name": "vectors", "datatype": "FP64", "shape": [-1, 2], "labels": ["long", "half"]}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("clients")
    for method, config in {"recite": {}, "embed": {"outputs": LABELLED}, "subtract": {}}.items():
        (models / method).mkdir()
        (models / method / "model.py").write_text(MODEL)
        (models / method / "pyplex.json").write_text(json.dumps({"method": method} | config))
    options = ["-n", 1, "--settle-time", 0, "--strict-names"]
    with Server("--model-repository", models, *options) as server:
        yield server


def one(name, datatype, element, **more):
    return {"name": name, "datatype": datatype, "shape": [1], "data": [element], **more}


def test_generating(server):
    body = {"text_input": "a b c", "parameters": {"max_tokens": 2}}
    expected = {"model_name": "recite", "model_version": "1", "text_output": "ab"}
    assert includes(server.post("/v2/models/recite/generate", body).json(), expected)
    events = server.post("/v2/models/recite/generate_stream", body).body.split(b"\n\n")[:-1]
    items = [json.loads(event.removeprefix(b"data: ")) for event in events]
    assert includes(items, [{"text_output": "a"}, {"text_output": "b"}])


def test_embeddings(server):
    expected = {"data": [{"index": 0, "embedding": [3, 0.5]}], "usage": {"total_tokens": 3}}
    assert includes(
        server.post("/v1/embeddings", {"model": "embed", "input": "abc"}).json(), expected
    )
    assert "embed" in [model["id"] for model in server.get("/v1/models").json()["data"]]


def test_what_tritons_tools_read(server):
    wanted = [{"name": "vectors", "parameters": {"classification": 1}}]
    reply = server.infer("embed", one("texts", "BYTES", "abc"), outputs=wanted)
    assert reply.outputs() == {"vectors": ["3.000000:0:long"]}
    expected = {"input": [{"name": "texts", "data_type": "TYPE_STRING", "dims": [-1]}]}
    assert includes(server.get("/v2/models/embed/config").json(), expected)
    assert server.get("/v2/models/embed/stats").json()["model_stats"][0]["inference_count"] > 0


def test_binding(server):
    for blob in (
        one("blob", "BYTES", {"b64": "/9g="}),
        one("blob", "BYTES", "/9g=", parameters={"content_type": "base64"}),
    ):
        reply = server.infer("subtract", one("a", "INT64", 5), blob, parameters={"b": 3})
        assert reply.outputs() == {"output_0": [4]}
    assert server.infer("subtract", one("p", "INT64", 5), one("q", "INT64", 3)).status == 400


def test_flags(shell):
    page = shell("pyplex serve --help")
    for flag in ("--grpc-port", "--tls-cert", "--tls-key", "--tls-client-ca"):
        assert f" {flag} " in page


def test_grpcs_metric(server):
    assert b'\npyplex_grpc_calls_total{status="OK"} ' in server.get("/metrics").body
