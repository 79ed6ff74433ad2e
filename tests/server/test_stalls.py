"""No one client, model or pipe can stall the server."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import (
    PATIENCE,
    PYPLEX,
    Client,
    Gate,
    Server,
    place,
    read_reply,
    tensor,
    text,
    wait_until,
)

INDEX = "/v2/repository/index"
LIVE = "/v2/health/live"
MIB = 1 << 20
ONE = tensor("x", [1])
REQUEST_BYTES = "pyplex_request_body_bytes"
RESPONSE_BYTES = "pyplex_response_body_bytes"
DROPPED = "pyplex_log_lines_dropped_total"


def head(path, size):
    return f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {size}\r\n\r\n".encode()


def is_readable(stream, timeout=0):
    return bool(select.select([stream], [], [], timeout)[0])


@contextmanager
def without_log_file(*arguments, redirections="", **options):
    """Yields a ready server's process and a client. The server must end well on SIGTERM."""
    # While this socket is bound and does not listen, only the server can get its port.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        client = Client(reserved.getsockname()[1])
        command = [PYPLEX, "serve", "--port", client.port, "-n", 1, *arguments]
        shell = ["sh", "-c", f'exec "$@" {redirections}', "sh", *map(str, command)]
        with subprocess.Popen(shell, **options) as process:

            def is_ready():
                assert process.poll() is None
                try:
                    return client.get("/v2/health/ready").status == 200
                except ConnectionRefusedError:
                    return False

            try:
                wait_until(is_ready)
                yield process, client
                process.terminate()
                assert process.wait(PATIENCE) == 0
            finally:
                process.kill()


def test_an_unread_log_loses_lines_and_stalls_nothing(files):
    model = f"double={files / 'double.pt'}"
    with without_log_file("--model", model, stderr=subprocess.PIPE, bufsize=0) as (process, client):

        def overflow():
            for _ in range(250):
                client.infer("double", id="x" * 8000).error(400)

        overflow()
        assert client.infer("double", ONE).outputs() == {"output_0": [2]}
        assert client.get(LIVE).status == 200
        dropped = client.metric(DROPPED)
        assert dropped > 0

        records = (json.loads(line) for line in process.stderr if line.startswith(b"{"))
        failures = (record for record in records if record["event"] == "inference")
        for _ in range(250 - int(dropped)):
            assert next(failures)["status"] == 400
        client.infer("double", id="after the gap").error(400)
        gap, after = next(records), next(records)
        assert (gap["event"], gap["count"]) == ("log_lines_dropped", dropped)
        assert after["id"] == "after the gap"
        # The pipe is full again when SIGTERM comes.
        overflow()


def test_a_log_whose_reader_has_gone_is_counted_as_dropped(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with without_log_file("--model-repository", tmp_path, stderr=writing) as (_, client):
        os.close(writing)
        wait_until(lambda: client.metric(DROPPED) >= 2)


def test_closed_standard_streams_are_opened_on_dev_null(files, tmp_path):
    place(files / "methods.pt", tmp_path / "say.pt", method="say")
    closed = "<&- >&- 2>&-"
    with without_log_file("--model-repository", tmp_path, redirections=closed) as (process, client):
        for _ in range(2):
            assert client.infer("say", text("text", "\x01")).outputs() == {"output_0": [""]}
        assert {os.readlink(f"/proc/{process.pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}
        assert client.get("/v2/health/ready").status == 200


def test_unread_responses_count_against_a_budget_and_do_not_spoil_a_stop(files, tmp_path):
    place(files / "methods.pt", tmp_path / "zeros.pt", method="zeros", request_timeout=PATIENCE)
    options = ["-n", 1, "--max-total-body-mib", 40, "--idle-timeout", PATIENCE]
    options += ["--drain-timeout", 16]
    with Server("--model-repository", tmp_path, *options) as server, ExitStack() as stack:

        def ask_for(size):
            inputs = [tensor("size", [size], "INT64")]
            body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
            stream = stack.enter_context(server.socket())
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
            stream.sendall(head("/v2/models/zeros/infer", len(body)) + body.encode())
            assert is_readable(stream, PATIENCE)
            return stream

        unread = [ask_for(16 * MIB), ask_for(16 * MIB)]
        assert server.metric(RESPONSE_BYTES) // MIB == 32
        assert server.metric(REQUEST_BYTES) == 0
        for _ in range(20):
            refused = read_reply(ask_for(16 * MIB))
            assert "have not read" in refused.error(503) and refused.headers["Retry-After"] == "1"
        assert server.metric('pyplex_inference_requests_total{code="503"') == 20
        assert len(read_reply(ask_for(MIB)).body) > MIB
        assert server.post(INDEX, b"{}".ljust(30 * MIB)).status == 200

        assert len(read_reply(unread[0]).body) > 16 * MIB
        unread[1].close()
        wait_until(lambda: server.metric(RESPONSE_BYTES) == 0)

        # One that is alone always fits, and small ones are never refused.
        ask_for(48 * MIB)
        assert server.metric(RESPONSE_BYTES) // MIB == 48
        assert read_reply(ask_for(10000)).status == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_a_slow_reader_is_not_cut_off_while_the_kernel_holds_its_bytes(files, tmp_path):
    place(files / "methods.pt", tmp_path / "zeros.pt", method="zeros", request_timeout=PATIENCE)
    options = ["--model-repository", tmp_path, "-n", 1, "--idle-timeout", 2]
    with Server(*options) as server, server.socket() as stream:
        inputs = [tensor("size", [16 * MIB], "INT64")]
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        stream.sendall(head("/v2/models/zeros/infer", len(body)) + body.encode())
        received = 0
        while received < 16 * MIB:
            piece = stream.recv(1 << 15)
            assert piece, f"cut off after {received} bytes"
            received += len(piece)
            time.sleep(0.125 if received < MIB else 0)


def trickle(stream):
    """Sends a byte at a time, until the server answers."""
    while not is_readable(stream, 0.05):
        stream.sendall(b" ")
    return read_reply(stream)


def test_a_trickled_upload_loses_its_share_of_the_budget(tmp_path):
    options = ["--max-total-body-mib", 2, "--idle-timeout", 3]
    with Server("--model-repository", tmp_path, *options) as server, server.socket() as stream:
        # At the minimum rate, these bytes would have taken over an hour.
        stream.sendall(head(INDEX, 65 * MIB) + b"{}".ljust(64 * MIB))
        assert "--min-rate-kib" in trickle(stream).error(408)
        assert server.metric(REQUEST_BYTES) == 0
        assert server.post(INDEX, b"{}").json() == []


@pytest.mark.parametrize(("options", "piece"), [([], 16384), (["--min-rate-kib", 0], 1)])
def test_an_upload_that_keeps_the_rate_may_take_any_time(tmp_path, options, piece):
    with Server("--model-repository", tmp_path, "--idle-timeout", 3, *options) as server:

        def pieces():
            yield b"{}"
            for _ in range(35):
                time.sleep(0.1)
                yield b" " * piece

        assert server.request("POST", INDEX, pieces()).json() == []


def test_a_trickled_upload_does_not_spoil_a_stop(tmp_path):
    options = ["--idle-timeout", PATIENCE, "--drain-timeout", 16]
    with Server("--model-repository", tmp_path, *options) as server:
        with server.socket() as stream:
            stream.sendall(head(INDEX, MIB) + b"{}")
            wait_until(lambda: server.metric(REQUEST_BYTES) == 2)
            server.process.terminate()
            assert "did not arrive" in trickle(stream).error(408)
        assert server.process.wait(PATIENCE) == 0


CONNECTION_LIMIT = 48


@pytest.fixture
def crowded(tmp_path):
    """Three quarters of its 64 descriptors are for connections."""
    command = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", PYPLEX]
    options = ["--network-threads", 3, "--idle-timeout", PATIENCE]
    with Server("--model-repository", tmp_path, *options, command=command) as server:
        yield server


def test_at_the_limit_the_oldest_idle_connection_makes_room(crowded):
    with ExitStack() as stack:
        idle = [stack.enter_context(crowded.connect()) for _ in range(CONNECTION_LIMIT)]
        # All but the third are used again, so that is the oldest however the threads take turns.
        for connection in idle + idle[:2] + idle[3:]:
            assert crowded.get(LIVE, connection=connection).status == 200
        assert crowded.get(LIVE).status == 200
        assert idle.pop(2).sock.recv(1) == b""
        for connection in idle:
            assert crowded.get(LIVE, connection=connection).status == 200


@pytest.mark.parametrize(
    ("sent", "count"),
    [(b"", 2 * CONNECTION_LIMIT), (head(INDEX, 9), CONNECTION_LIMIT)],
    ids=["silent", "stalled"],
)
def test_a_crowd_of_connections_does_not_starve_the_probes(crowded, sent, count):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(crowded.socket()).sendall(sent)
        assert crowded.get(LIVE).status == 200


def test_a_forked_child_keeps_neither_the_port_nor_a_connection(files, tmp_path):
    gate, empty = Gate(tmp_path / "gate"), tmp_path / "empty"
    empty.mkdir()
    place(files / "methods.pt", tmp_path / "fork.pt", method="leave_a_child")
    try:
        with (
            Server("--model", f"fork={tmp_path / 'fork.pt'}", "-n", 1) as server,
            server.connect() as connection,
        ):
            reply = server.infer("fork", text("gate", gate.path), connection=connection)
            assert reply.outputs() == {"output_0": ["forked"]}
            gate.wait_until_reached()
            assert server.get(LIVE, connection=connection).status == 200
            server.process.kill()
            server.process.wait()
            assert connection.sock.recv(1) == b""
        with Server("--model-repository", empty, port=server.port) as restarted:
            assert restarted.get(LIVE).status == 200
    finally:
        gate.open()


def test_relative_paths_survive_a_models_chdir(files, tmp_path, torch_python, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place(files / "methods.pt", Path("releases/1/move.pt"), method="move")
    place(files / "triple.pt", Path("releases/2/later.pt"))
    place(files / "double.pt", Path("named.pt"))
    Path("models").symlink_to("releases/1")
    options = ["--model-repository", "models", "--model", "named=named.pt", "--allow-load"]
    options += ["-n", 1, "--python", os.path.relpath(torch_python), "--settle-time", 0]
    with Server(*options) as server:
        assert server.infer("move", text("folder", "/")).outputs() == {"output_0": ["/"]}
        assert server.load("named").status == server.load("move").status == 200
        # A link is followed anew each time, so pointing it elsewhere is a rollout.
        Path("models").unlink()
        Path("models").symlink_to("releases/2")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for("model_loaded", model="later")
        assert not server.events("load_failed")
