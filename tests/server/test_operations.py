"""Metrics, logs, probes, timeouts, overload and shutdown."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
from harness import PATIENCE, Client, Gate, Server, place, tensor, text, traffic, wait_until

ONE = tensor("x", [1])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_metrics(server, configured, tools):
    name = configured(method="rows", batching={"max_batch_size": 2, "max_wait_ms": 0})
    statuses = [
        server.infer(name, *inputs).status for inputs in ([ONE], [ONE], [], [tensor("x", [-1])])
    ]
    assert statuses == [200, 200, 400, 500]
    server.infer("made-up-name")
    for code in set(statuses):
        series = f'pyplex_inference_requests_total{{code="{code}",model="{name}"}}'
        assert server.metric(series) == statuses.count(code)
    assert server.metric(f'pyplex_inference_duration_seconds_count{{model="{name}"}}') == 2
    assert server.metric(f'pyplex_model_ready{{model="{name}"}}') == 1
    assert server.metric("pyplex_interpreters{") == 2

    page = server.get("/metrics").body
    assert b"made-up-name" not in page
    subprocess.run([tools / "promtool", "check", "metrics"], input=page, check=True)


def test_a_traceback_goes_to_the_log_where_user_text_stays_text(server):
    words = '"}\n{"event":"forged"}\r\x1b[2J\x9b\u2028\u202e%s%n\\'
    assert server.infer("fail", text("text", words), id=words).error(500) == f"ValueError: {words}"
    record = server.wait_for("inference", id=words)
    assert (record["level"], record["model"], record["status"]) == ("error", "fail", 500)
    assert "in fail" in record["traceback"]
    server.wait_for("python_log", logger="model", message=f"about to fail on {words}")
    for line in server.log_path.read_bytes().decode().split("\n")[:-1]:
        assert line.isprintable() and json.loads(line)["event"] != "forged"


def test_a_model_cannot_end_the_server_by_accident(server):
    assert server.infer("fail", text("text", "exit")).error(500) == "SystemExit: 3"
    assert server.infer("end_a_child").outputs() == {"output_0": [-signal.SIGTERM]}
    assert server.get("/v2/health/ready").status == 200


def test_loading_and_requests_have_separate_deadlines(files, tmp_path):
    loading, never = Gate(tmp_path / "loading"), Gate(tmp_path / "never")
    place(files / "slow.pt", tmp_path / "slow.pt", request_timeout=PATIENCE)
    place(files / "methods.pt", tmp_path / "wait.pt", method="wait")
    options = ["--model-repository", tmp_path, "-n", 1, "--request-timeout", 0.2, "--allow-load"]
    with Server(
        *options, until="listening", environment={"LOAD_GATE": str(loading.path)}
    ) as server:
        loading.wait_until_reached()
        assert server.get("/v2/health/live").status == 200
        assert server.get("/v2/health/ready").status == 503
        assert "still loading" in server.infer("slow", ONE).error(503)
        threading.Timer(0.5, loading.open).start()
        server.wait_for("started", models_ready=2)
        assert server.events("model_loaded", model="slow")[0]["seconds"] > 0.2

        endless = text("gate", never.path)
        assert "more than 0.2 s (--request-timeout)" in server.infer("wait", endless).error(504)
        config = {"method": "wait", "warmup": {"inputs": [endless]}, "load_timeout": 0.3}
        place(files / "methods.pt", tmp_path / "wait.pt", **config)
        assert "more than 0.3 s (--load-timeout)" in server.load("wait").error(400)
        assert server.infer("slow", ONE).outputs() == {"output_0": [5]}


def test_readiness_shows_what_can_really_serve(files, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    place(files / "methods.pt", tmp_path / "block.pt", method="block", request_timeout=1)
    options = ["-n", 1, "--replace-after", 0.5, "--max-replacements", 1]
    with Server("--model-repository", tmp_path, *options) as server:

        def probes():
            return [
                server.get(f"/v2/{path}").status
                for path in ("health/live", "health/ready", "models/block/ready")
            ]

        server.infer("block", text("fifo", fifo)).error(504)
        wait_until(lambda: probes() == [200, 503, 503])
        server.wait_for("interpreter_replaced", replacements_left=0)
        assert probes() == [200, 200, 200]
        assert server.infer("block", text("fifo", "")).outputs() == {"output_0": ["free"]}

        server.infer("block", text("fifo", fifo)).error(504)
        wait_until(lambda: probes() == [503, 503, 503])
        # Long enough for a replacement beyond the limit to begin, if there were one.
        time.sleep(1.5)
        assert server.metric("pyplex_interpreter_replacements_total") == 1
        os.close(os.open(fifo, os.O_WRONLY))
        wait_until(lambda: probes() == [200, 200, 200])


def test_a_full_queue_answers_at_once_and_sigterm_drains_it(files, tmp_path, background):
    gate = Gate(tmp_path / "gate")
    place(files / "methods.pt", tmp_path / "wait.pt", method="wait", request_timeout=PATIENCE)
    options = ["-n", 1, "--max-queue", 3, "--drain-timeout", PATIENCE]
    with Server("--model-repository", tmp_path, *options) as server, server.socket() as idle:
        admitted = [
            background.submit(server.infer, "wait", text("gate", gate.path)) for _ in range(4)
        ]
        wait_until(lambda: server.metric("pyplex_requests_in_flight") == 4)
        refused = server.infer("wait", text("gate", gate.path))
        assert "queue is full" in refused.error(503) and refused.headers["Retry-After"] == "1"

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server.port))
        assert idle.recv(1) == b""
        gate.open()
        for reply in (request.result() for request in admitted):
            assert reply.outputs() == {"output_0": ["passed"]}
            assert reply.headers["Connection"] == "close"
        assert server.process.wait(PATIENCE) == 0


def test_a_drain_delay_keeps_serving_until_a_second_signal(tmp_path):
    with Server("--model-repository", tmp_path, "--drain-delay", PATIENCE) as server:
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/v2/health/ready").status == 503)
        with server.connect() as connection:
            assert server.get("/v2", connection=connection).status == 200
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(PATIENCE) == 1


NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream pyplex {
    server 127.0.0.1:%d max_fails=0;
    server 127.0.0.1:%d max_fails=0;
    keepalive 16;
  }
  server {
    listen 127.0.0.1:%d;
    location / {
      proxy_pass http://pyplex;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_next_upstream error http_503 non_idempotent;
    }
  }
}
"""


@pytest.mark.full
def test_two_replicas_behind_nginx_restart_in_turn(files, tools, tmp_path):
    with ExitStack() as stack:

        def start(file, port=0):
            return stack.enter_context(
                Server("--model", f"model={files / file}", "-n", 1, port=port)
            )

        replicas = [start("double.pt"), start("double.pt")]
        with socket.create_server(("127.0.0.1", 0)) as free:
            proxy = Client(free.getsockname()[1])
        (tmp_path / "nginx.conf").write_text(
            NGINX % (replicas[0].port, replicas[1].port, proxy.port)
        )
        nginx = subprocess.Popen(
            [tools / "nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]
        )
        stack.callback(nginx.wait)
        stack.callback(nginx.terminate)
        wait_until(lambda: nginx.poll() is not None or is_listening(proxy.port))

        with traffic(proxy, "model") as factors:
            for old in replicas:
                old.process.send_signal(signal.SIGTERM)
                assert old.process.wait(PATIENCE) == 0
                new = start("triple.pt", old.port)
                wait_until(lambda new=new: new.metric("pyplex_inference_requests_total") > 50)
        print(f"{len(factors)} requests")
        assert (factors[0], factors[-1]) == (2, 3)
