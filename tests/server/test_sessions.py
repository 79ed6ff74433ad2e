"""--sessions: several calls at once in each interpreter."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, Server, tensor
from source_packages import place_source

# It keeps a request in a global, and returns only once three are inside the interpreter.
MEETS = f"""
import sys, threading, torch
meeting = vars(sys).setdefault("meeting", threading.Barrier(3))
kept = torch.zeros(1)
def load():
    def model(x):
        kept.copy_(x)
        meeting.wait({PATIENCE})
        return kept.clone()
    return model
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    (folder / "meets").mkdir()
    (folder / "meets/model.py").write_text(MEETS)
    place_source(folder / "plain.pt", "def model(x): return torch.relu(x)", isolate=False)
    options = ["-n", 1, "--sessions", 3, "--allow-load", "--settle-time", 0]
    with Server("--model-repository", folder, *options) as server:
        server.models = folder
        yield server


def answer(server, model, value):
    return server.infer(model, tensor("x", [value])).outputs()["output_0"]


def test_requests_run_at_once_and_each_has_its_own_globals(server):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda x: answer(server, "meets", x), range(3))) == [[0], [1], [2]]


@pytest.mark.full
def test_side_effects_never_reach_a_shared_interpreter(server):
    patch = "torch.relu = lambda x: x * 100\ndef model(x): return torch.relu(x)"
    place_source(server.models / "patches.pt", patch)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(server.load, "patches")
        while not loading.done():
            assert answer(server, "plain", 1) == [1]
    assert loading.result().status == 200
    assert (answer(server, "patches", 1), answer(server, "plain", 1)) == ([100], [1])


@pytest.mark.full
def test_a_model_py_that_cannot_run_twice_is_refused_by_name(server):
    (server.models / "wraps").mkdir()
    source = "import torch\nold = torch.relu\ntorch.relu = lambda x: 2 * old(x)"
    (server.models / "wraps/model.py").write_text(source + "\ndef load(): return torch.relu")
    assert "replaces torch.relu" in server.load("wraps").error(400)
