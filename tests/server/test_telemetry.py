"""An operator can see why the server is slow: metrics, ids, the log's level, and alerts."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, Gate, Server, place, tensor, text, wait_until

ALERTS = ROOT / "deploy/alerts.yaml"
MIB = 1 << 20
ONE = tensor("x", [1])
TRACE = "0123456789abcdef" * 2
PARENT = "00000000000000a1"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def figure(server, metric, model, version=1):
    return server.metric(f'pyplex_{metric}{{model="{model}",version="{version}"}}')


def nap(seconds, gate=""):
    return [tensor("seconds", [seconds]), text("gate", gate)]


@pytest.fixture
def napping(configured):
    """A model that runs one request at a time, so that the others queue."""
    return configured(method="nap", max_concurrency=1, request_timeout=PATIENCE)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


def test_time_in_the_queue_is_apart_from_time_in_the_model(server, napping, gate, background):
    began = time.monotonic()
    requests = [background.submit(server.infer, napping, *nap(0, gate.path))]
    gate.wait_until_reached()
    requests += [background.submit(server.infer, napping, *nap(0)) for _ in range(3)]
    wait_until(lambda: figure(server, "model_queue_depth", napping) == 3)
    time.sleep(0.5)
    gate.open()
    assert [request.result().status for request in requests] == [200] * 4
    elapsed = time.monotonic() - began

    assert figure(server, "model_queue_depth", napping) == 0
    for histogram in ("queue", "compute"):
        assert figure(server, f"{histogram}_duration_seconds_count", napping) == 4
    queued = figure(server, "queue_duration_seconds_sum", napping)
    ran = figure(server, "compute_duration_seconds_sum", napping)
    assert queued >= 3 * 0.5 and 0.5 <= ran <= elapsed
    whole = server.metric(f'pyplex_inference_duration_seconds_sum{{model="{napping}"}}')
    assert queued + ran <= whole


def test_a_client_that_leaves_is_counted_and_never_runs(server, napping, gate, background):
    running = background.submit(server.infer, napping, *nap(0, gate.path))
    gate.wait_until_reached()
    with server.connect() as leaving:
        leaving.request("POST", f"/v2/models/{napping}/infer", json.dumps({"inputs": nap(0)}))
        wait_until(lambda: figure(server, "model_queue_depth", napping) == 1)
    server.wait_for("inference", model=napping, status=499)
    assert figure(server, "requests_cancelled_total", napping) == 1
    wait_until(lambda: figure(server, "model_queue_depth", napping) == 0)
    gate.open()
    assert running.result().status == 200
    assert figure(server, "compute_duration_seconds_count", napping) == 1


def test_shed_requests_are_counted(server, napping, gate, background):
    for _ in range(5):
        assert server.infer(napping, *nap(0.2)).status == 200
    running = background.submit(server.infer, napping, *nap(0, gate.path))
    gate.wait_until_reached()
    assert figure(server, "requests_shed_total", napping) == 0
    # On a starved machine, the tenth of a second may be over before the request can queue.
    hurried = {"timeout": 100_000}
    wait_until(lambda: server.infer(napping, *nap(0.2), parameters=hurried).status == 503)
    assert figure(server, "requests_shed_total", napping) == 1
    gate.open()
    assert running.result().status == 200


def test_each_version_has_its_own_series_while_it_serves(server, repository, files):
    folder = repository / "compared"
    for version in "12":
        place(files / "double.pt", folder / version / "model.pt")
    (folder / "pyplex.json").write_text('{"versions": 2}')
    assert server.load("compared").status == 200
    for model in ("compared/versions/1", "compared", "compared"):
        assert server.infer(model, ONE).status == 200
    counts = [figure(server, "compute_duration_seconds_count", "compared", v) for v in (1, 2)]
    assert counts == [1, 2]
    assert server.metric('pyplex_inference_requests_total{code="200",model="compared"}') == 3

    (folder / "pyplex.json").write_text('{"versions": [1]}')
    assert server.load("compared").status == 200
    page = server.get("/metrics").body.decode()
    assert 'pyplex_open_streams{model="compared",version="1"} 0' in page
    assert 'model="compared",version="2"' not in page
    server.post("/v2/repository/models/compared/unload")


def test_memory_shows_in_the_process_and_in_the_interpreter_that_holds_it(files, tmp_path):
    place(files / "methods.pt", tmp_path / "hoard.pt", method="hoard")
    with Server("--model-repository", tmp_path, "-n", 2) as server:
        pool = server.wait_for("model_loaded")["pool"]

        def mebibytes():
            heaps = [
                f'pyplex_interpreter_heap_bytes{{interpreter="{i}",pool="{pool}"' for i in (0, 1)
            ]
            process = ["process_resident_memory_bytes", "pyplex_anonymous_memory_bytes"]
            return [server.metric(series) / MIB for series in heaps + process]

        before = mebibytes()
        reply = server.infer("hoard", tensor("size", [200 * MIB], "INT64"))
        [holder] = reply.outputs()["output_0"]
        expected = [200 * (holder == 0), 200 * (holder == 1), 200, 200]
        growth = [new - old for new, old in zip(mebibytes(), before, strict=True)]
        assert growth == pytest.approx(expected, abs=30)
        assert 0 < before[0] < before[3] < before[2]


def test_ids_are_echoed_and_logged(server):
    headers = {"x-request-id": 'order "7"', "Traceparent": TRACEPARENT}
    for path, body, status in [
        ("/v2/models/double/infer", {"inputs": [ONE]}, 200),
        ("/v2/models/fail/infer", {"inputs": [text("text", "traced")]}, 500),
        ("/nowhere", b"", 404),
        ("/nowhere", b"a body that is not read", 404),
    ]:
        reply = server.post(path, body, headers=headers)
        echoed = (reply.status, reply.headers["X-Request-Id"], reply.headers["traceparent"])
        assert echoed == (status, 'order "7"', TRACEPARENT)
    too_large = server.post("/v2", headers=headers | {"Content-Length": str(1 << 40)})
    assert (too_large.status, too_large.headers["X-Request-Id"]) == (413, 'order "7"')
    server.wait_for("inference", model="fail", request_id='order "7"', trace_id=TRACE)


def test_ids_do_not_carry_over_to_the_next_request(server):
    with server.connect() as connection:
        server.get("/v2", headers={"X-Request-Id": "first"}, connection=connection)
        assert "X-Request-Id" not in server.get("/v2", connection=connection).headers


@pytest.mark.parametrize(
    ("name", "value", "is_valid"),
    [
        ("X-Request-Id", "x" * 256, True),
        ("X-Request-Id", "x" * 257, False),
        ("X-Request-Id", "caf\xe9", False),
        ("traceparent", f"01-{TRACE}-{PARENT}-00-more", True),
        ("traceparent", f"{TRACEPARENT}-more", False),
        ("traceparent", f"ff-{TRACE}-{PARENT}-01", False),
        ("traceparent", f"00-{'0' * 32}-{PARENT}-01", False),
        ("traceparent", f"00-{TRACE}-{'0' * 16}-01", False),
        ("traceparent", TRACEPARENT.upper(), False),
        ("traceparent", TRACEPARENT[:20], False),
    ],
    ids=range(10),
)
def test_an_id_that_is_not_valid_is_ignored(server, name, value, is_valid):
    reply = server.get("/v2", headers={name: value})
    assert (reply.status, reply.headers[name]) == (200, value if is_valid else None)


def levels_logged(server, model):
    assert server.infer(model, text("text", "hello")).status == 200
    return [
        record["level"] for record in server.events("python_log", logger="model", message="hello")
    ]


def test_the_log_level_applies_to_a_models_logging(server, configured, files, tmp_path):
    assert levels_logged(server, configured(method="note")) == ["info"]
    place(files / "methods.pt", tmp_path / "note.pt", method="note")
    with Server("--model-repository", tmp_path, "-n", 1, "--log-level", "debug") as verbose:
        assert levels_logged(verbose, "note") == ["debug", "info"]


def test_the_alerts_fire_when_they_should(tools):
    cases = Path(__file__).with_name("alert_cases.yaml")
    subprocess.run([tools / "promtool", "check", "rules", ALERTS], check=True)
    subprocess.run([tools / "promtool", "test", "rules", cases], check=True)
    names = re.findall(r"- alert: (\w+)", ALERTS.read_text())
    assert set(names) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_the_alerts_and_the_docs_name_the_metrics_that_there_are(server, configured):
    name = configured(method="rows", batching={"max_batch_size": 2})
    assert server.infer(name, ONE).status == 200
    page = server.get("/metrics").body.decode()
    pattern = r"\b(?:pyplex|process)_[a-z_]+"
    assert set(re.findall(pattern, ALERTS.read_text())) <= set(re.findall(pattern, page))
    documented = re.findall(pattern, (ROOT / "docs/reference/monitoring.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", page)) <= set(documented)
