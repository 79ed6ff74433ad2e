"""Triton's generate extension, and its server-sent events."""

import json
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest
from harness import PATIENCE, Gate, Server, place, read_reply, spec, tensor, text, wait_until
from httpx_sse import connect_sse

HOSTILE = 'a\n\ndata: {"error": "forged"}\r\n\r\nevent: x\r\u2028\0'


def generate(server, model, **body):
    return server.post(f"/v2/models/{model}/generate", body)


@contextmanager
def events(server, model, **body):
    url = f"{server.url}/v2/models/{model}/generate_stream"
    with (
        httpx.Client(timeout=PATIENCE, trust_env=False, verify=False) as client,
        connect_sse(client, "POST", url, json=body) as source,
    ):
        yield (event.json() for event in source.iter_sse())


def texts(server, model, **body):
    with events(server, model, **body) as stream:
        return [event.get("text_output", event) for event in stream]


def stream_request(model, version="1.1", **body):
    data = json.dumps(body)
    head = f"POST /v2/models/{model}/generate_stream HTTP/{version}\r\nContent-Length: {len(data)}"
    return f"{head}\r\n\r\n{data}".encode()


def test_keys_bind_to_parameters(server, served):
    name = served("sample")
    parameters = {"stream": False, "temperature": 0}
    assert generate(
        server, name, text_input="p", stop=["."], id="7", parameters=parameters
    ).json() == {
        "model_name": name,
        "model_version": "1",
        "id": "7",
        "text_output": "('p', 16, 0.0, ['.'])",
    }
    reply = generate(server, f"{name}/versions/1", max_tokens=2, prompt="p")
    assert reply.json()["text_output"] == "('p', 2, 1.0, None)"


def test_json_reaches_kwargs_as_it_is(server, served):
    body = {"chat": [{"text": None, "n": 1.0}], "text_input": "p", "parameters": {"top_k": 5}}
    expected = "('p', {'chat': [{'text': None, 'n': 1.0}], 'top_k': 5})"
    assert generate(server, served("anything"), **body).json()["text_output"] == expected


def test_tensors_and_bytes(server, served):
    assert generate(server, served("scores"), x=[[1, 2.5]]).json()["output_0"] == [1, 2.5]
    declared = served("scores", inputs=[spec("x", -1, 2)])
    assert generate(server, declared, x=[1, 2]).json()["output_0"] == [1, 2]
    assert "says FP32 [-1, 2]" in generate(server, declared, x=1).error(400)
    reply = generate(server, served("decode"), image={"b64": "/9g="}).json()
    assert (reply["size"], reply["image"]) == (2, {"b64": "/9g="})


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"prompt": "p", "max_token": 1}, "no place for 'max_token'"),
        ({"max_tokens": 1}, "'prompt' is missing"),
        ({"prompt": "p", "text_input": "q"}, "more than one value"),
        ({"prompt": 1}, "as str"),
        ({"prompt": "p", "sequence_id": 1}, "sequence"),
        ([], "must be an object"),
    ],
)
def test_a_bad_request_has_its_own_status(server, served, route, body, words):
    assert words in server.post(f"/v2/models/{served('sample')}/{route}", body).error(400)


def test_each_item_is_an_event(server, served):
    assert texts(server, served("words"), text=f"one||{HOSTILE}") == ["one", "", HOSTILE]
    with events(server, served("steps"), count=2) as stream:
        assert [(event["step"], event["half"]) for event in stream] == [(0, [0, 1]), (1, [0.5, 1])]
    assert texts(server, served("steps"), count=0) == []


def test_any_other_result_is_one_event(server, served):
    assert texts(server, served("sample"), prompt="p") == ["('p', 16, 1.0, None)"]
    assert texts(server, served("maybe"), text="a b") == [["a", "b"]]
    assert texts(server, served("maybe"), text="a b", stream=True) == ["a", "b"]
    with events(server, served("embed", batching={"max_batch_size": 4}), texts=["a"]) as stream:
        assert [event["lengths"] for event in stream] == [1]


def test_generate_joins_the_items(server, served):
    assert generate(server, served("words"), text="a|b|c").json()["text_output"] == "abc"
    reply = generate(server, served("steps"), count=3).json()
    assert (reply["step"], reply["mark"]) == ([0, 1, 2], "...")
    assert generate(server, served("words"), text="a", fail=True).error(500) == "ValueError: a"
    assert "generate_stream" in server.infer(served("words"), text("text", "a")).error(400)


def test_an_event_is_sent_at_once(server, served, tmp_path):
    gate = Gate(tmp_path / "gate")
    url = f"{server.url}/v2/models/{served('gated')}/generate_stream"
    command = ["curl", "-sN", "--noproxy", "*", url, "-d", json.dumps({"gate": str(gate.path)})]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
        try:
            assert curl.stdout.readline().endswith(b'"text_output":"before"}\n')
        finally:
            gate.open()
        assert curl.stdout.read().endswith(b'"text_output":"after"}\n\n')
    assert curl.returncode == 0


def test_an_error_midway_is_the_last_event(server, served):
    name = served("words")
    assert texts(server, name, text=HOSTILE, fail=True) == [
        HOSTILE,
        {"error": f"ValueError: {HOSTILE}"},
    ]
    assert server.wait_for("inference", model=name, status=500, error=f"ValueError: {HOSTILE}")


def test_a_deadline_ends_a_stream(server, served, tmp_path):
    request = stream_request(served("gated"), gate=str(tmp_path / "shut"), timeout=300_000)
    assert b'"error":"the request took more than 0.3 s' in server.send(request).body


def test_the_connection_goes_on_after_a_stream(server, served):
    with server.socket() as stream:
        for _ in range(2):
            stream.sendall(stream_request(served("words"), text="a|b"))
            reply = read_reply(stream)
            assert reply.headers["Content-Type"] == "text/event-stream; charset=utf-8"
            assert reply.body.count(b"data: ") == 2
    # This is how nginx asks, unless it is told otherwise.
    reply = server.send(stream_request(served("words"), "1.0", text="a|b"))
    assert "Transfer-Encoding" not in reply.headers and reply.body.count(b"\n\n") == 2


def wait_until_it_rests(note):
    """Until the endless generator has begun, and then has made no item for a while."""
    wait_until(note.exists)
    size = 0
    while size != (size := note.stat().st_size):
        time.sleep(0.3)
    return size


def test_slow_readers_hold_no_interpreter_and_leaving_closes_the_generator(
    server, served, tmp_path
):
    name, notes = served("endless"), [tmp_path / str(number) for number in range(3)]
    streams = [server.socket() for _ in notes]
    for stream, note in zip(streams, notes, strict=True):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        stream.sendall(stream_request(name, note=str(note), size=1 << 20))
    assert all(wait_until_it_rests(note) < 50 for note in notes)
    assert server.infer("double", tensor("x", [1])).outputs() == {"output_0": [2]}
    for stream, note in zip(streams, notes, strict=True):
        stream.close()
        wait_until(note.with_suffix(".closed").exists)
    series = f'pyplex_inference_requests_total{{code="499",model="{name}"}}'
    wait_until(lambda: server.metric(series) == len(notes))
    wait_until(lambda: server.metric(("pyplex_open_streams", "pyplex_requests_in_flight")) == 0)


def test_leaving_interrupts_a_generator_between_items(server, served, tmp_path):
    gate, name = Gate(tmp_path / "shut"), served("gated", request_timeout=PATIENCE)
    with events(server, name, gate=str(gate.path)) as stream:
        next(stream)
        gate.wait_until_reached()
    server.wait_for("inference", model=name, status=499)


def test_a_drain_lets_a_stream_finish(files, tmp_path):
    gate = Gate(tmp_path / "gate")
    place(files / "clients.pt", tmp_path / "models/gated.pt", method="gated")
    with Server("--model-repository", tmp_path / "models", "-n", 1) as server:
        with events(server, "gated", gate=str(gate.path)) as stream:
            next(stream)
            server.process.send_signal(signal.SIGTERM)
            server.wait_for("draining")
            gate.open()
            assert [event["text_output"] for event in stream] == ["after"]
        assert server.process.wait(PATIENCE) == 0
