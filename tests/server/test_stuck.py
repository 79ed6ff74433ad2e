"""Loads and replacements that meet an interpreter which does not come back."""

import os

import pytest
from harness import PATIENCE, Gate, Server, place, text, wait_until


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def release(fifo):
    os.close(os.open(fifo, os.O_WRONLY))


def test_a_blocked_interpreter_does_not_hang_the_loader(
    server, configured, repository, files, fifo, background
):
    name = configured(method="block", request_timeout=PATIENCE)
    blocked = background.submit(server.infer, name, text("fifo", fifo))
    wait_until(lambda: server.metric("pyplex_requests_in_flight") == 1)
    place(files / "double.pt", repository / "waiting.pt", load_timeout=2)
    try:
        assert "more than 2 s (--load-timeout)" in server.load("waiting").error(400)
    finally:
        release(fifo)
    assert blocked.result().outputs() == {"output_0": ["free"]}
    place(files / "double.pt", repository / "waiting.pt", load_timeout=PATIENCE)
    assert server.load("waiting").status == 200


def test_a_replacement_that_hangs_fails_liveness(files, tmp_path, fifo):
    loading = Gate(tmp_path / "loading")
    loading.open()
    place(files / "slow.pt", tmp_path / "slow.pt", load_timeout=PATIENCE)
    config = {"method": "block", "request_timeout": 1, "load_timeout": PATIENCE}
    place(files / "methods.pt", tmp_path / "block.pt", **config)
    options = ["--model-repository", tmp_path, "-n", 1, "--replace-after", 0.1, "--load-timeout", 1]
    with Server(*options, environment={"LOAD_GATE": str(loading.path)}) as server:
        loading.path.unlink()
        server.infer("block", text("fifo", fifo)).error(504)
        wait_until(lambda: server.get("/v2/health/live").status == 503)
        loading.open()
        server.wait_for("interpreter_replaced")
        assert server.get("/v2/health/live").status == 200
