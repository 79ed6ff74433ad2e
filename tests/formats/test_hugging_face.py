"""Hugging Face models answer as their libraries do.

Each task runs on a tiny model with random weights, and in the full suite on a pretrained one.
"""

import base64
import http.server
import io
import json
import os
import string
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import PIL.Image
import pytest
import torch
from harness import tensor, text

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["a cat sits on the mat", "stocks fell", "grüß dich"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny_and(*names):
    cases = [pytest.param(name, marks=pytest.mark.full) for name in names]
    return pytest.mark.parametrize("name", ["tiny", *cases])


@pytest.fixture(scope="module")
def transformers():
    import transformers

    return transformers


@pytest.fixture
def hub_model(model, transformers):
    """Returns a served model, and what to give its library."""

    def hub_model(name, architecture="", config=None, **settings):
        if name != "tiny":
            return model(source=f"hf:{name}", **config or {}).load(), name
        served, kind = model(**config or {}), getattr(transformers, architecture)
        if "Image" in architecture:
            settings |= {"image_size": 16, "patch_size": 8}
            helper = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
        else:
            letters = [*string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]
            tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
            settings |= {"vocab_size": len(tokens)}
            helper = transformers.BertTokenizer({token: i for i, token in enumerate(tokens)})
        torch.manual_seed(0)
        sizes = SIZES | {"intermediate_size": 16, "initializer_range": 0.5}
        kind(kind.config_class(**sizes | settings)).save_pretrained(served.folder)
        helper.save_pretrained(served.folder)
        return served.load(), str(served.folder)

    return hub_model


def close_to(expected):
    return pytest.approx(numpy.ravel(expected).tolist(), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", ["tiny", MINILM])
def test_embeddings(hub_model, name):
    from sentence_transformers import SentenceTransformer

    served, source = hub_model(name, "BertModel")
    expected = SentenceTransformer(source, device="cpu").encode(TEXTS)
    before = served.metadata()
    assert before["outputs"] == [
        {"name": "embedding", "datatype": "FP32", "shape": [-1, expected.shape[1]]}
    ]
    assert served(text("text", *TEXTS)).outputs()["embedding"] == close_to(expected)
    assert "is not one of the model's" in served(text("sentences", "a")).error(400)
    assert served.metadata() == before
    assert not served.server.events("model_isolated", model=served.name)


def test_the_weights_are_shared(hub_model):
    served, _ = hub_model("tiny", "BertModel", hidden_size=256)
    size, mappings = served.shared_bytes()[-1]
    weights = (served.folder / "model.safetensors").stat().st_size
    assert (size, mappings) == (pytest.approx(weights, rel=0.02), 2)


@tiny_and("cross-encoder/ms-marco-MiniLM-L6-v2")
def test_reranking_joins_pairs_whose_queries_differ(server, hub_model, name):
    from sentence_transformers import CrossEncoder

    # A long wait makes a batch leave exactly when it is full.
    config = {"batching": {"max_batch_size": 5, "max_wait_ms": 600000}, "request_timeout": 2400}
    served, source = hub_model(name, "BertForSequenceClassification", config, num_labels=1)
    library = CrossEncoder(source, device="cpu")

    def check(query, documents):
        scores = served(text("query", query), text("documents", *documents)).outputs()["score"]
        assert scores == close_to(library.predict([(query, each) for each in documents]))

    check("first", TEXTS * 4)
    with ThreadPoolExecutor() as threads:
        list(threads.map(check, ["cats", "markets"], [TEXTS, TEXTS[:2]]))
    assert server.metric(f'pyplex_batch_rows_sum{{model="{served.name}"}}') == 5
    assert "2 queries for 3" in served(text("query", "a", "b"), text("documents", *TEXTS)).error(
        400
    )


def labels_and_scores(results):
    return {
        "label": [each["label"] for row in results for each in row],
        "score": close_to([each["score"] for row in results for each in row]),
    }


@tiny_and("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
def test_text_classification(hub_model, transformers, name):
    served, source = hub_model(name, "BertForSequenceClassification", num_labels=3)
    expected = transformers.pipeline("text-classification", source)(TEXTS, top_k=2)
    top_k = tensor("top_k", [2], "INT64")
    assert served(text("text", *TEXTS), top_k).outputs() == labels_and_scores(expected)


@tiny_and("microsoft/resnet-50")
def test_image_classification(hub_model, transformers, name):
    served, source = hub_model(name, "ViTForImageClassification", num_labels=7)
    file = io.BytesIO()
    PIL.Image.radial_gradient("L").save(file, "JPEG")
    expected = transformers.pipeline("image-classification", source)([PIL.Image.open(file)])

    def send(data):
        return served(text("image", base64.b64encode(data).decode()))

    assert send(file.getvalue()).outputs() == labels_and_scores(expected)
    assert "truncated" in send(file.getvalue()[:-500]).error(400)
    assert "JPEG" in send(b"plain text").error(400)


@tiny_and("distilbert/distilgpt2", "google-t5/t5-small")
def test_text_generation(hub_model, transformers, name):
    served, source = hub_model(name, "LlamaForCausalLM", max_position_embeddings=64)
    is_t5 = "t5" in name
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    library, tokenizer = (
        kind.from_pretrained(source),
        transformers.AutoTokenizer.from_pretrained(source),
    )
    expected = []
    for prompt in TEXTS:
        tokens = tokenizer(prompt, return_tensors="pt")["input_ids"]
        result = library.generate(tokens, max_new_tokens=5)[0, 0 if is_t5 else tokens.shape[1] :]
        expected.append(tokenizer.decode(result, skip_special_tokens=True))
    limit = tensor("max_new_tokens", [5], "INT64")
    assert any(expected)
    assert served(text("prompt", *TEXTS), limit).outputs() == {"text": expected}
    if not is_t5:
        assert "tokens" in served(text("prompt", "a b " * 1000)).error(400)


@pytest.fixture
def with_remote_code(hub_model, tmp_path):
    served, _ = hub_model("tiny", "BertModel")
    config = json.loads((served.folder / "config.json").read_text())
    names = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    code = f"""
        import pathlib, transformers
        pathlib.Path("{tmp_path}/ran").touch()
        class OwnConfig(transformers.BertConfig):
            model_type = "own"
        class OwnModel(transformers.BertModel):
            config_class = OwnConfig
    """
    config |= {"model_type": "own", "auto_map": names}
    return served.write({"config.json": json.dumps(config), "own.py": code})


def test_remote_code_is_refused(with_remote_code, tmp_path):
    assert "--trust-remote-code" in with_remote_code.refusal()
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
def test_remote_code_runs_if_asked_to(with_remote_code, tmp_path):
    served = with_remote_code.write(trust_remote_code=True).load()
    assert list(served(text("text", "a")).outputs()) == ["embedding"]
    assert (tmp_path / "ran").exists()


def test_another_task_is_refused_by_name(model, transformers):
    served = model({"model.safetensors": ""})
    transformers.BertConfig(architectures=["BertForQuestionAnswering"]).save_pretrained(
        served.folder
    )
    assert "is a BertForQuestionAnswering" in served.refusal()


def test_a_missing_library_is_named_with_its_command(model, pyplex):
    import _pytest

    folder = model({"config.json": "{}", "model.safetensors": ""}).folder
    plain = os.path.join(_pytest.__path__[0].partition("/lib/python3")[0], "bin/python")
    assert "-m pip install transformers" in pyplex("run", folder, python=plain, status=1).stderr


def test_it_downloads_once_into_the_hubs_cache(pyplex, tmp_path):
    def inspect(**options):
        return pyplex("inspect", f"hf:{MINILM}@main", HF_HUB_CACHE=tmp_path, **options)

    assert "cannot download" in inspect(HF_HUB_OFFLINE=1, status=1).stderr
    assert "100%" in inspect().stderr
    (weights,) = (path for path in tmp_path.glob("*/snapshots/**/*") if path.stat().st_size > 1e7)
    written = weights.stat().st_mtime_ns
    assert "Hugging Face" in inspect(HF_HUB_OFFLINE=1).stdout
    inspect()
    assert weights.stat().st_mtime_ns == written


def test_it_sends_the_token_and_the_revision(pyplex, tmp_path):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        try:
            variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
            variables |= {"HF_TOKEN": "made-up", "HF_HOME": tmp_path}
            failure = pyplex("inspect", "hf:some/name@v7", status=1, **variables).stderr
        finally:
            hub.shutdown()
    assert "cannot download hf:some/name@v7" in failure
    assert any(
        "some/name" in path and "v7" in path and key == "Bearer made-up" for path, key in asked
    )


@pytest.mark.full
def test_run_bench_and_optimize(pyplex, tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    pyplex("run", f"hf:{MINILM}", "-i", "lines.txt", "-o", "eager.npy")
    pyplex("bench", f"hf:{MINILM}", "-i", "lines.txt", "-n", 1, "--seconds", 1)
    pyplex("optimize", f"hf:{MINILM}", "-i", "lines.txt", "-o", "fast.pt")
    pyplex("run", "fast.pt", "-i", "lines.txt", "-o", "fast.npy", HF_HUB_CACHE=tmp_path / "empty")
    assert numpy.load(tmp_path / "fast.npy").ravel() == close_to(numpy.load(tmp_path / "eager.npy"))
