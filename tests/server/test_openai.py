"""/v1/embeddings and /v1/models, through OpenAI's own package."""

import base64
import os
import time

import numpy as np
import openai
import pytest
from harness import PATIENCE, Server, place

TEXTS = ["a b", "cdé"]
VECTORS = np.float32([[3, 1, 0.1], [3, 0, 0.1]])


def connect(server, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"{server.url}/v1"
    return openai.OpenAI(
        base_url=url, api_key=key, timeout=PATIENCE, max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def client(server, repository, files):
    place(files / "counting.pt", repository / "counting.pt", batching={"max_batch_size": 4})
    assert server.load("counting").status == 200
    with connect(server) as client:
        yield client


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_embeddings(client, served, options):
    result = client.embeddings.create(model=served("embed"), input=TEXTS, user="u", **options)
    assert [(each.object, each.index) for each in result.data] == [
        ("embedding", 0),
        ("embedding", 1),
    ]
    assert np.array_equal(np.float32([each.embedding for each in result.data]), VECTORS)
    assert (result.object, result.model, result.usage.total_tokens) == ("list", served("embed"), 0)


def test_base64_one_text_and_a_parameter_of_the_model(client, served):
    (only,) = client.embeddings.create(
        model=served("embed"), input="a b", encoding_format="base64", extra_body={"scale": 2}
    ).data
    assert base64.b64decode(only.embedding) == (2 * VECTORS[0]).tobytes()


def test_the_tokenizer_counts_the_tokens(client, server):
    usage = client.embeddings.create(model="counting", input=["a b c", "d"]).usage
    assert (usage.prompt_tokens, usage.total_tokens) == (8, 8)
    assert client.embeddings.create(model="counting", input="untokenizable").usage.total_tokens == 0
    assert "no such token" in server.wait_for("tokens_not_counted", model="counting")["error"]


def test_dimensions_are_honoured_or_refused(client, served):
    assert client.embeddings.create(model="counting", input="a", dimensions=2).data[
        0
    ].embedding == [1, 1]
    assert client.embeddings.create(model=served("embed"), input="a", dimensions=3).data
    with pytest.raises(openai.BadRequestError, match="vectors have 3"):
        client.embeddings.create(model=served("embed"), input="a", dimensions=2)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("embed", {"input": [[1, 2]]}, "token ids"),
        ("embed", {"input": []}, "is empty"),
        ("embed", {"input": ["a"] * 2049}, "more than 2048"),
        ("embed", {"input": "a", "encoding_format": "hex"}, "float or base64"),
        ("sample", {"input": "a"}, "one vector of floats"),
        ("scores", {"input": "a"}, "must take text"),
    ],
)
def test_bad_requests(client, served, method, options, words):
    with pytest.raises(openai.BadRequestError) as raised:
        client.embeddings.create(model=served(method), **options)
    assert words in raised.value.body["message"] and raised.value.type == "invalid_request_error"


def test_models(client):
    listed = {model.id: model for model in client.models.list()}
    assert listed["counting"] == client.models.retrieve("counting")
    assert (
        listed["counting"].object == "model"
        and 0 <= time.time() - listed["counting"].created < 3600
    )
    for ask in (
        client.models.retrieve,
        lambda name: client.embeddings.create(model=name, input="a"),
    ):
        with pytest.raises(openai.NotFoundError) as raised:
            ask("absent")
        assert raised.value.code == "model_not_found"


def test_the_api_key_is_the_token(tmp_path):
    with Server("--model-repository", tmp_path, environment={"PYPLEX_TOKEN": "secret"}) as server:
        assert list(connect(server, "secret").models.list()) == []
        with pytest.raises(openai.AuthenticationError) as raised:
            connect(server, "wrong").models.list()
        assert raised.value.code == "invalid_api_key"


@pytest.mark.full
def test_a_hugging_face_model():
    python = os.environ["PYPLEX_TEST_LIBRARIES_PYTHON"]
    model = "embed=hf:sentence-transformers/all-MiniLM-L6-v2"
    with Server("--model", model, "-n", 1, "--python", python) as server:
        result = connect(server).embeddings.create(model="embed", input=["hello world", "a " * 999])
    # Two words and two marks, and then the 256 tokens that this model reads at most.
    assert result.usage.prompt_tokens == 4 + 256
    assert np.linalg.norm(result.data[0].embedding) == pytest.approx(1, abs=1e-4)
