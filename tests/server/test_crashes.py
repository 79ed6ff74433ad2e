"""--on-crash. tests/robustness has each kind of crash."""

import signal
from pathlib import Path

import pytest
from harness import PATIENCE, PYPLEX, Gate, Server, place, tensor, text, traffic, wait_until
from source_packages import place_source

CRASHES = PYPLEX.parents[1] / "tests/robustness/libcrashes.so"
KINDS = ["badRead", "badWrite", "callAbort", "callExit", "fatalError", "overflowStack"]
KINDS += ["onOwnThread", "inOperator", "badCall", "failAssertion"]


@pytest.fixture
def models(files, tmp_path):
    source = f"""
        def model(kind: str):
            if kind == "fatalError":
                ctypes.pythonapi.Py_FatalError(b"on purpose")
            if kind == "inOperator":  # large enough for all the compute threads
                nowhere = (ctypes.c_float * (1 << 20)).from_address(4096)
                torch.frombuffer(nowhere, dtype=torch.float32).exp()
            getattr(ctypes.CDLL({str(CRASHES)!r}), kind)()
    """
    place_source(tmp_path / "models/crash.pt", source)
    place(files / "double.pt", tmp_path / "models/double.pt")
    place(files / "methods.pt", tmp_path / "models/wait.pt", method="wait")
    return "--model-repository", tmp_path / "models", "--request-timeout", PATIENCE


def test_replace_goes_on_up_to_the_limit(models):
    with Server(*models, "-n", 1, "--on-crash", "replace", "--max-crashes", 1) as server:
        assert "a segmentation fault" in server.infer("crash", text("kind", "badRead")).error(500)
        assert server.infer("double", tensor("x", [1])).outputs() == {"output_0": [2]}
        assert server.get("/v2/health/ready").status == 200
        assert server.metric("pyplex_interpreter_crashes_total") == 1
        assert "#0 badRead" in server.log_path.read_text()
        assert "exit(3)" in server.infer("crash", text("kind", "callExit")).error(500)
        assert server.process.wait(PATIENCE) == 1
        actions = [event["action"] for event in server.events("interpreter_crashed")]
        assert actions == ["replace", "drain"]


@pytest.mark.full
def test_drain_finishes_the_other_requests(models, tmp_path, background):
    gate = Gate(tmp_path / "gate")
    with Server(*models, "-n", 2, "--on-crash", "drain", "--drain-delay", 5) as server:
        other = background.submit(server.infer, "wait", text("gate", gate.path))
        gate.wait_until_reached()
        server.infer("crash", text("kind", "callAbort")).error(500)
        wait_until(lambda: server.get("/v2/health/ready").status == 503)
        gate.open()
        assert other.result().outputs() == {"output_0": ["passed"]}
        assert server.process.wait(PATIENCE) == 1


@pytest.mark.full
def test_by_default_a_crash_ends_the_process(models):
    with Server(*models, "-n", 1) as server:
        with pytest.raises(ConnectionError):
            server.infer("crash", text("kind", "badWrite"))
        assert server.process.wait(PATIENCE) == -signal.SIGSEGV


@pytest.mark.full
def test_each_kind_with_torch_under_load(models):
    count, kept_by_each = len(KINDS), 12 << 20

    def memory():
        status = Path(f"/proc/{server.process.pid}/status").read_text().split()
        return sum(int(status[status.index(name) + 1]) for name in ("RssAnon:", "RssShmem:")) << 10

    options = ["-n", 2, "--compute-threads", 2, "--on-crash", "replace", "--max-crashes", count]
    with Server(*models, *options) as server:
        with traffic(server, "double", callers=1):
            before = memory()
            for done, kind in enumerate(KINDS):
                assert "crashed with" in server.infer("crash", text("kind", kind)).error(500)
                wait_until(lambda n=done: len(server.events("interpreter_replaced")) > n)
        print(f"each crash kept {(memory() - before) / count / 2**20:.1f} MiB")
        assert memory() - before < count * kept_by_each
        assert server.metric("pyplex_interpreter_crashes_total") == count
