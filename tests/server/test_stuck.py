"""Replacements that meet an interpreter which does not come back."""

import os
import shutil
import time

import pytest
from harness import PATIENCE, Gate, Server, place, tensor, text, traffic, wait_until


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def release(fifo):
    os.close(os.open(fifo, os.O_WRONLY))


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


def test_the_limit_counts_only_replaced_interpreters_that_are_still_stuck(files, tmp_path, fifo):
    os.mkfifo(second := tmp_path / "second")
    place(files / "methods.pt", tmp_path / "block.pt", method="block", request_timeout=1)
    options = ["-n", 1, "--replace-after", 0.1, "--max-replacements", 1]
    with Server("--model-repository", tmp_path, *options) as server:
        server.infer("block", text("fifo", fifo)).error(504)
        server.wait_for("interpreter_replaced", replacements_left=0)
        server.infer("block", text("fifo", second)).error(504)
        wait_until(lambda: server.get("/v2/health/live").status == 503)

        release(fifo)
        wait_until(lambda: len(server.events("interpreter_replaced")) == 2)
        assert server.get("/v2/health/live").status == 200
        assert server.infer("block", text("fifo", "")).outputs() == {"output_0": ["free"]}
        release(second)


def test_a_replacement_that_fails_is_tried_again_and_needs_no_file(
    files, tmp_path, fifo, monkeypatch
):
    models, broken = tmp_path / "models", tmp_path / "broken"
    # While that file exists, a new interpreter cannot import torch.
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys\nif os.path.exists({str(broken)!r}):\n    sys.modules['torch'] = None\n"
    )
    place(files / "double.pt", models / "double.pt")
    place(files / "methods.pt", models / "block.pt", method="block", request_timeout=1)
    options = ["--model-repository", models, "-n", 1, "--replace-after", 0.1]
    options += ["--max-replacements", 1000]
    place(files / "methods.pt", models / "move.pt", method="move")
    monkeypatch.chdir(tmp_path)
    with Server(*options, environment={"PYTHONPATH": "."}) as server:
        # A replacement finds that path even so.
        assert server.infer("move", text("folder", "/")).status == 200
        shutil.rmtree(models)
        broken.touch()
        server.infer("block", text("fifo", fifo)).error(504)
        assert "ModuleNotFoundError" in server.wait_for("replacement_failed")["error"]
        broken.unlink()
        server.wait_for("interpreter_replaced")
        assert server.infer("double", tensor("x", [1])).outputs() == {"output_0": [2]}


def test_a_model_that_cannot_load_again_does_not_fail_a_replacement(files, tmp_path, fifo):
    models, gates = tmp_path / "models", tmp_path / "gates"
    gates.mkdir()
    Gate(gates / "loading").open()
    place(files / "slow.pt", models / "slow.pt")
    place(files / "methods.pt", models / "block.pt", method="block", request_timeout=1)
    options = ["--model-repository", models, "-n", 1, "--replace-after", 0.1]
    with Server(*options, environment={"LOAD_GATE": str(gates / "loading")}) as server:
        shutil.rmtree(models)
        gates.rename(tmp_path / "elsewhere")
        server.infer("block", text("fifo", fifo)).error(504)
        server.wait_for("interpreter_replaced")
        assert not server.events("replacement_failed")
        assert any("FileNotFoundError" in event["message"] for event in server.events("python_log"))
        assert server.infer("block", text("fifo", "")).outputs() == {"output_0": ["free"]}
        assert "FileNotFoundError" in server.infer("slow", tensor("x", [1])).error(500)
        (tmp_path / "elsewhere").rename(gates)
        assert server.infer("slow", tensor("x", [1])).outputs() == {"output_0": [5]}


@pytest.mark.full
def test_interpreters_are_replaced_up_to_the_limit_while_the_other_serves(files, tmp_path, fifo):
    place(files / "double.pt", tmp_path / "double.pt", request_timeout=PATIENCE)
    place(files / "methods.pt", tmp_path / "block.pt", method="block", request_timeout=2)
    options = ["-n", 2, "--replace-after", 0.1, "--max-replacements", 2]
    with Server("--model-repository", tmp_path, *options) as server:

        def stuck():
            return server.metric(f'pyplex_interpreters{{python="{python}",state="stuck"}}')

        python = server.wait_for("interpreters_started")["python"]
        with traffic(server, "double", callers=1):
            for left in (1, 0):
                assert "running" in server.infer("block", text("fifo", fifo)).error(504)
                server.wait_for("interpreter_replaced", replacements_left=left)
                assert stuck() == 0
            assert "running" in server.infer("block", text("fifo", fifo)).error(504)
            wait_until(lambda: stuck() == 1)
            time.sleep(1)
        assert (stuck(), server.metric("pyplex_interpreter_replacements_total")) == (1, 2)
        assert server.get("/v2/health/ready").status == server.get("/v2/health/live").status == 200
        release(fifo)
        wait_until(lambda: stuck() == 0)
