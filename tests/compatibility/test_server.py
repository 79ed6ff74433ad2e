"""Frozen: see README.md. The server's flags, and requests as clients write them."""

import gzip
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import pytest
from harness import Server

TOKEN = {"Authorization": "Bearer secret"}
X = '{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}'


def includes(actual, expected):
    """Whether they are equal, but for further keys in the objects of `actual`."""
    if isinstance(expected, dict):
        return all(key in actual and includes(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(includes, actual, expected))
    return actual == expected


@pytest.fixture(scope="module")
def server(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    models = folder / "models"
    for name in ("shift/1/model.pt", "shift/2/model.pt", "shout.pt", "spin.pt"):
        (models / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(files / "model.pt", models / name)
    shutil.copy(Path(__file__).with_name("pyplex.json"), models / "shift")
    (models / "shift/environment").symlink_to(sys.prefix)
    (models / "shout.pt.json").write_text('{"method": "shout"}')
    (models / "spin.pt.json").write_text('{"method": "spin", "request_timeout": 0.01}')
    (folder / "token").write_text("secret\n")
    paths = ["--model", f"double={files / 'model.pt'}", "--model-repository", models]
    paths += ["--python", models / "shift/environment", "--token-file", folder / "token"]
    options = """-n 1 --compute-threads 1 --network-threads 1 --host 127.0.0.1 --allow-load
        --poll 600 --request-timeout 600 --load-timeout 600 --idle-timeout 600 --max-queue 16
        --max-body-mib 1 --max-total-body-mib 64 --drain-delay 0.01 --drain-timeout 600
        --replace-after 600 --max-replacements 1 --log-level debug"""
    with Server(*paths, *options.split()) as server:
        yield server


def ask(server, request, body="", status=200, **headers):
    method, path = request.split()
    reply = server.request(method, path, body, TOKEN | headers)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json"), reply.body
    return reply.json()


def test_probes_need_no_token(server):
    assert includes(server.get("/v2/health/live").json(), {"live": True})
    assert includes(server.get("/v2/health/ready").json(), {"ready": True})
    for model in ("shift", "shift/versions/1"):
        reply = server.get(f"/v2/models/{model}/ready")
        assert reply.status == 200 and includes(reply.json(), {"name": "shift", "ready": True})


def test_metadata(server):
    about = ask(server, "GET /v2")
    assert about["name"] == "pyplex" and about["version"]
    assert {"binary_tensor_data", "model_repository"} <= set(about["extensions"])
    rows = {"datatype": "FP32", "shape": [-1, 2]}
    expected = {
        "name": "shift",
        "versions": ["1", "2"],
        "platform": "pytorch_package",
        "inputs": [{"name": "x"} | rows, {"name": "offset"} | rows],
        "outputs": [{"name": "scaled"} | rows, {"name": "shifted"} | rows],
    }
    for model in ("shift", "shift/versions/1"):
        assert includes(ask(server, f"GET /v2/models/{model}"), expected)


def test_json_requests(server):
    output = {"name": "output_0", "datatype": "FP32", "shape": [1, 2], "data": [2, 4]}
    expected = {"model_name": "double", "model_version": "1", "id": "a", "outputs": [output]}
    body = f'{{"id": "a", "inputs": [{X}]}}'
    assert includes(ask(server, "POST /v2/models/double/infer", body), expected)
    zipped = {"body": gzip.compress(body.encode()), "Content-Encoding": "gzip"}
    assert includes(ask(server, "POST /v2/models/double/infer", **zipped), expected)

    offset = '{"name": "offset", "datatype": "FP32", "shape": [1, 2], "data": [[10, 20]]}'
    body = f'{{"inputs": [{offset}, {X}], "outputs": [{{"name": "shifted"}}]}}'
    for model, version in (("shift", "2"), ("shift/versions/1", "1")):
        expected = {"model_version": version, "outputs": [{"name": "shifted", "data": [11, 22]}]}
        assert includes(ask(server, f"POST /v2/models/{model}/infer", body), expected)

    body = '{"inputs": [{"name": "texts", "datatype": "BYTES", "shape": [1], "data": ["film"]}]}'
    expected = {"outputs": [{"name": "output_0", "datatype": "BYTES", "data": ["FILM"]}]}
    assert includes(ask(server, "POST /v2/models/shout/infer", body), expected)


@pytest.mark.parametrize(
    "wish",
    [
        '"parameters": {"binary_data_output": true}',
        '"outputs": [{"name": "output_0", "parameters": {"binary_data": true}}]',
    ],
)
def test_binary_requests(server, wish):
    x = '{"name": "x", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": 8}}'
    head, length = f'{{"inputs": [{x}], {wish}}}'.encode(), "Inference-Header-Content-Length"
    body, headers = head + struct.pack("<2f", 1, 2), TOKEN | {length: str(len(head))}
    reply = server.request("POST", "/v2/models/double/infer", body, headers)
    end = int(reply.headers[length])
    output = {"name": "output_0", "shape": [2], "parameters": {"binary_data_size": 8}}
    assert includes(json.loads(reply.body[:end]), {"outputs": [output]})
    assert reply.body[end:] == struct.pack("<2f", 2, 4)


NO_TEXTS = '{"inputs": [{"name": "texts", "datatype": "BYTES", "shape": [0], "data": []}]}'


@pytest.mark.parametrize(
    ("status", "request_line", "options"),
    [
        (400, "POST /v2/models/double/infer", {"body": "{"}),
        (400, "POST /v2/models/shift/infer", {"body": NO_TEXTS}),
        (401, "GET /v2", {"Authorization": "Bearer wrong"}),
        (404, "GET /v2/models/absent", {}),
        (404, "POST /v2/models/shift/versions/3/infer", {}),
        (405, "GET /v2/models/double/infer", {}),
        (413, "POST /v2/models/double/infer", {"Content-Length": "2000000"}),
        (415, "POST /v2/models/double/infer", {"body": "{}", "Content-Encoding": "absent"}),
        (500, "POST /v2/models/shout/infer", {"body": NO_TEXTS}),
        (504, "POST /v2/models/spin/infer", {"body": '{"inputs": []}'}),
    ],
)
def test_errors(server, status, request_line, options):
    assert isinstance(ask(server, request_line, status=status, **options)["error"], str)


def test_the_repository(server):
    def index(body=""):
        entries = ask(server, "POST /v2/repository/index", body)
        return [entry for entry in entries if entry["name"] == "shout"]

    ask(server, "POST /v2/repository/models/shout/unload")
    assert includes(index(), [{"state": "UNAVAILABLE", "reason": "unloaded"}])
    assert index('{"ready": true}') == []
    ask(server, "POST /v2/repository/models/shout/load", "{}")
    assert includes(index(), [{"version": "1", "state": "READY"}])
    assert server.events("model_unloaded", model="shout")


def test_metrics(server):
    for _ in range(2):
        ask(server, "POST /v2/models/shift/infer", f'{{"inputs": [{X}]}}')
    page = server.get("/metrics", headers=TOKEN).body.decode()
    for name, kind, labels in [
        ("pyplex_inference_requests_total", "counter", '{code="200",model="shift"}'),
        ("pyplex_inference_duration_seconds", "histogram", '_count{model="shift"}'),
        ("pyplex_batch_rows", "histogram", '_count{model="shift"}'),
        ("pyplex_model_ready", "gauge", '{model="shift"}'),
        ("pyplex_model_loads_total", "counter", '{model="shift",outcome="success"}'),
        ("pyplex_requests_in_flight", "gauge", '{python="PYTHON"}'),
        ("pyplex_request_body_bytes", "gauge", ""),
        ("pyplex_interpreters", "gauge", '{python="PYTHON",state="idle"}'),
        ("pyplex_interpreters", "gauge", '{python="PYTHON",state="busy"}'),
        ("pyplex_interpreters", "gauge", '{python="PYTHON",state="stuck"}'),
        ("pyplex_interpreter_replacements_total", "counter", '{python="PYTHON"}'),
        ("pyplex_region_calls_total", "counter", '{mode="compiled",python="PYTHON"}'),
        ("pyplex_region_calls_total", "counter", '{mode="eager",python="PYTHON"}'),
        ("pyplex_http_responses_total", "counter", '{code="200"}'),
    ]:
        assert f"# TYPE {name} {kind}\n" in page
        assert f"\n{name}{labels} " in re.sub('python="[^"]+"', 'python="PYTHON"', page)


def test_log_events(server):
    body = NO_TEXTS.replace("{", '{"id": "logged", ', 1)
    ask(server, "POST /v2/models/shout/infer", body, status=500)
    failed = server.wait_for("inference", id="logged", model="shout", status=500, level="error")
    assert {"time", "error", "traceback"} <= set(failed)
    assert server.events("listening", url=server.url) and server.events("started", models_ready=4)
    assert server.events("model_loaded", model="shift", version="2")


def test_a_token_from_the_environment_and_stopping(tmp_path):
    options = ["--model-repository", tmp_path, "--interpreters", 1]
    with Server(*options, environment={"PYPLEX_TOKEN": "secret"}) as server:
        assert server.url.startswith("http://127.0.0.1:") and server.get("/v2").status == 401
        ask(server, "POST /v2/repository/models/any/load", status=403)
        server.process.terminate()
        assert server.process.wait(600) == 0
        assert server.events("draining") and server.events("stopped")


def test_defaults(shell):
    lines = shell("pyplex serve --help").splitlines()
    for flag, default in {
        "--host": "127.0.0.1",
        "--port": 8000,
        "--request-timeout": 60,
        "--load-timeout": 600,
        "--idle-timeout": 75,
        "--max-queue": 1024,
        "--max-body-mib": 256,
        "--max-total-body-mib": 4096,
        "--drain-timeout": 90,
        "--replace-after": 10,
        "--max-replacements": 8,
    }.items():
        assert any(f" {flag} " in line and f"(default: {default})" in line for line in lines)


def test_zero_turns_things_off(tmp_path):
    options = "--poll 0 --drain-delay 0 --max-queue 0 --replace-after 0 --max-replacements 0"
    with Server("--model-repository", tmp_path, *options.split()) as server:
        assert server.get("/v2/health/ready").status == 200


def test_monitoring(server):
    trace = "ab" * 16
    ids = {"X-Request-Id": "mine", "traceparent": f"00-{trace}-{'cd' * 8}-01"}
    reply = server.request("POST", "/v2/models/double/infer", f'{{"inputs": [{X}]}}', TOKEN | ids)
    assert {name: reply.headers[name] for name in ids} == ids
    server.wait_for("inference", request_id="mine", trace_id=trace)
    page = server.get("/metrics", headers=TOKEN).body.decode()
    version = '{model="double",version="1"}'
    for name, kind, labels in [
        ("pyplex_queue_duration_seconds", "histogram", f"_count{version}"),
        ("pyplex_compute_duration_seconds", "histogram", f"_count{version}"),
        ("pyplex_model_queue_depth", "gauge", version),
        ("pyplex_open_streams", "gauge", version),
        ("pyplex_requests_shed_total", "counter", version),
        ("pyplex_requests_cancelled_total", "counter", version),
        ("process_resident_memory_bytes", "gauge", ""),
        ("pyplex_anonymous_memory_bytes", "gauge", ""),
        ("pyplex_response_body_bytes", "gauge", ""),
        ("pyplex_log_lines_dropped_total", "counter", ""),
    ]:
        assert f"# TYPE {name} {kind}\n" in page and f"\n{name}{labels} " in page


def test_the_minimum_rate(shell):
    lines = shell("pyplex serve --help").splitlines()
    assert any(" --min-rate-kib " in line and "(default: 16)" in line for line in lines)


def test_pinning_versions(files, tmp_path):
    for version in "123":
        (tmp_path / version).mkdir()
        shutil.copy(files / "model.pt", tmp_path / version)
    (tmp_path / "pyplex.json").write_text('{"versions": [1, 2, 7]}')
    with Server("--model", f"pinned={tmp_path}", "-n", 1, "--settle-time", 0) as server:
        assert ask(server, "GET /v2/models/pinned")["versions"] == ["1", "2"]
        assert server.events("load_failed", model="pinned", version="7", attempt=1)
        assert server.events("rollout_incomplete", model="pinned", version="2")
