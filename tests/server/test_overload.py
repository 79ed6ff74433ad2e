"""Timeouts, priorities, refusing early, and clients that go away."""

import json
import socket
from contextlib import ExitStack, contextmanager

import pytest
from harness import Gate, Server, read_reply, tensor, text, wait_until
from source_packages import place_source

SOURCE = """
order = []
def model(label: str = "", seconds: float = 0, gate: str = ""):
    if gate:
        open(gate + ".reached", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.005)
    time.sleep(seconds)
    order.append(label)
    return "".join(order)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overload")
    for name in ("timed", "ordered", "left", "holder"):
        place_source(folder / f"{name}.pt", SOURCE)
    place_source(folder / "urgent.pt", SOURCE, priority=1, max_concurrency=1)
    with Server("--model-repository", folder, "-n", 1, "--request-timeout", 600) as server:
        yield server


def send(server, model, *inputs, **parameters):
    body = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    stream = server.socket()
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    stream.sendall(head.encode() + body)
    return stream


def figure(server, name, model):
    return server.metric(f'pyplex_{name}{{model="{model}"')


@contextmanager
def busy(server, tmp_path):
    gate = Gate(tmp_path / "gate")
    with send(server, "holder", text("gate", gate.path)) as holder:
        gate.wait_until_reached()
        try:
            yield
        finally:
            gate.open()
        assert read_reply(holder).status == 200


def test_what_cannot_finish_in_time_is_refused_at_once(server, tmp_path):
    slow = tensor("seconds", [0.2])
    for _ in range(3):
        server.infer("timed", slow).outputs()
    with ExitStack() as streams:
        with busy(server, tmp_path):
            ahead = [
                streams.enter_context(send(server, "timed", text("label", ""))) for _ in range(30)
            ]
            wait_until(lambda: figure(server, "model_queue_depth", "timed") == 30)
            reply = server.infer("timed", slow, parameters={"timeout": 5_000_000})
            assert "too busy" in reply.error(503) and reply.headers["Retry-After"]
        assert {read_reply(stream).status for stream in ahead} == {200}
    assert figure(server, "requests_shed_total", "timed") == 1


def test_a_request_has_its_own_timeout(server, tmp_path):
    reply = server.infer("holder", text("gate", tmp_path / "shut"), parameters={"timeout": 50_000})
    assert "deadline" in reply.error(504)


def test_priorities(server, tmp_path):
    """As in Triton, a request's priority is highest at 1."""
    with ExitStack() as streams:
        with busy(server, tmp_path):
            for done, (label, priority) in enumerate([("c", 3), ("b", 0), ("a", 1)]):
                stream = send(server, "ordered", text("label", label), priority=priority)
                streams.enter_context(stream)
                wait_until(lambda n=done: figure(server, "model_queue_depth", "ordered") > n)
        wait_until(lambda: figure(server, "model_queue_depth", "ordered") == 0)
    assert server.infer("ordered", text("label", "")).outputs() == {"output_0": ["abc"]}


def test_clients_that_leave_cancel_their_requests(server, tmp_path):
    gate = Gate(tmp_path / "shut")
    with ExitStack() as streams:
        streams.enter_context(send(server, "left", text("gate", gate.path)))
        gate.wait_until_reached()
        waiting = [send(server, "left", text("label", "x")) for _ in range(19)]
        wait_until(lambda: figure(server, "model_queue_depth", "left") == 19)
        for stream in waiting:
            stream.close()
        wait_until(lambda: figure(server, "requests_cancelled_total", "left") == 19)
    wait_until(
        lambda: server.metric('pyplex_inference_requests_total{code="499",model="left"') == 20
    )
    assert server.infer("left", text("label", "")).outputs() == {"output_0": [""]}


def test_a_client_that_only_stops_sending_gets_its_answer(server):
    with send(server, "urgent", tensor("seconds", [1])) as stream:
        stream.shutdown(socket.SHUT_WR)
        assert read_reply(stream).status == 200
