"""A rollout cannot take a model down: falling back, pinning, retrying and settling."""

import json
import os
import resource
import shutil
import signal
import struct
import time
import zipfile

import pytest
from harness import PATIENCE, Gate, Server, place, tensor, text, wait_until

ONE = tensor("x", [1])
SETTLE_TIME = 1


def factor_of(server, model):
    """None if the model does not serve."""
    reply = server.infer(model, ONE)
    return reply.outputs()["output_0"][0] if reply.status == 200 else None


def index_of(server, name):
    return [entry for entry in server.post("/v2/repository/index").json() if entry["name"] == name]


def states_of(server, name):
    return [(entry.get("version"), entry["state"]) for entry in index_of(server, name)]


def configure(folder, **config):
    (folder / "pyplex.json").write_text(json.dumps(config))


def truncate(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes()[:500])


def unload(server, name):
    assert server.post(f"/v2/repository/models/{name}/unload").status == 200


def place_warming_at(gate, files, target, **config):
    warmup = {"inputs": [text("gate", gate.path)]}
    place(files / "methods.pt", target, method="wait", warmup=warmup, **config)


@pytest.fixture
def folder(server, repository, request):
    """A model's folder in the shared server, which does not poll."""
    folder = repository / request.node.originalname
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)
    server.post(f"/v2/repository/models/{folder.name}/unload")


@pytest.fixture(scope="module")
def polled(files, tmp_path_factory):
    """A server that polls, and was started in the middle of two bad rollouts."""
    root = tmp_path_factory.mktemp("polled")
    for model in (root / "models/restarted", root / "named"):
        place(files / "triple.pt", model / "1/model.pt")
        place(files / "double.pt", model / "2/model.pt")
        truncate(files / "triple.pt", model / "3/model.pt")
        place(files / "triple.pt", model / "4/model.pt", misspelt=True)
        (model / "5").mkdir()
    options = ["--model-repository", root / "models", "--model", f"named={root / 'named'}"]
    options += ["-n", 1, "--poll", 0.1, "--settle-time", SETTLE_TIME, "--allow-load"]
    with Server(*options) as server:
        server.models = root / "models"
        yield server


@pytest.mark.parametrize("name", ["restarted", "named"])
def test_a_restart_serves_the_highest_version_that_loads(polled, name):
    assert factor_of(polled, name) == 2
    assert polled.get("/v2/health/ready").status == 200
    assert states_of(polled, name) == [("2", "READY")] + [(v, "UNAVAILABLE") for v in "543"]
    assert "truncated" in index_of(polled, name)[-1]["reason"]
    assert "misspelt" in polled.wait_for("load_failed", model=name, version="4")["error"]
    assert polled.events("rollout_incomplete", model=name, version="2", level="warning")


def test_polling_waits_for_files_to_settle(polled, files):
    model = polled.models / "unzipped"
    zipfile.ZipFile(files / "double.pt").extractall(model)
    wait_until(lambda: factor_of(polled, "unzipped") == 2)
    [weights] = model.glob("*/.data/*.storage")
    longest_pause, last = 0, time.monotonic()
    for partial in [*range(100, 130), 5]:
        weights.write_bytes(struct.pack("<f", partial))
        longest_pause, last = max(longest_pause, time.monotonic() - last), time.monotonic()
        time.sleep(0.05)
    wait_until(lambda: factor_of(polled, "unzipped") == 5)
    # On a starved machine, this test may itself pause for long enough to look finished.
    if longest_pause < SETTLE_TIME:
        assert len(polled.events("model_loaded", model="unzipped")) == 2
        assert not polled.events("load_failed", model="unzipped")


def test_files_that_change_during_a_load_are_refused(polled, files, background):
    model = polled.models / "changing"
    zipfile.ZipFile(files / "double.pt").extractall(model)
    [weights] = model.glob("*/.data/*.storage")
    loading = background.submit(polled.load, "changing")
    with weights.open("r+b", buffering=0) as file:
        wait_until(lambda: os.pwrite(file.fileno(), struct.pack("<f", 7), 0) and loading.done())
    assert "changed while it was being loaded" in loading.result().error(400)
    wait_until(lambda: factor_of(polled, "changing") == 7)


def test_waiting_for_the_only_interpreter_does_not_count(polled, files, tmp_path, background):
    gate = Gate(tmp_path / "gate")
    place(files / "methods.pt", polled.models / "long.pt", method="wait", request_timeout=PATIENCE)
    assert polled.load("long").status == 200
    call = background.submit(polled.infer, "long", text("gate", gate.path))
    gate.wait_until_reached()
    place(files / "double.pt", polled.models / "patient.pt", load_timeout=2)
    loading = background.submit(polled.load, "patient")
    time.sleep(2.2)
    gate.open()
    assert call.result().status == loading.result().status == 200


def test_a_pin_rolls_back_and_holds_against_new_versions(server, folder, files):
    name = folder.name
    place(files / "double.pt", folder / "1/model.pt")
    place(files / "triple.pt", folder / "2/model.pt", eval=True)
    assert server.load(name).status == 200 and factor_of(server, name) == 3

    configure(folder, versions=[1])
    place(files / "triple.pt", folder / "3/model.pt", versions=3)
    assert server.load(name).status == 200
    assert states_of(server, name) == [("1", "READY")] and factor_of(server, name) == 2

    configure(folder, versions=["1", 3, 3])
    assert server.load(name).status == 200
    assert server.get(f"/v2/models/{name}").json()["versions"] == ["1", "3"]


def test_a_bad_pin_changes_nothing(server, folder, files):
    place(files / "double.pt", folder / "1/model.pt", eval=True)
    assert server.load(folder.name).status == 200
    place(files / "triple.pt", folder / "2/model.pt", eval=True)
    for versions, words in [
        ([7], "version 7, which has no folder"),
        ([], "versions is empty"),
        ([-1], "the number of a version's folder"),
        (["latest"], "the number of a version's folder"),
        ("1", "or an array of versions"),
    ]:
        configure(folder, versions=versions)
        assert words in server.load(folder.name).error(400)
        assert factor_of(server, folder.name) == 2
        assert any(words in entry["reason"] for entry in index_of(server, folder.name))


def test_a_version_has_one_state_with_its_failure_beside_it(server, folder, files):
    place(files / "double.pt", folder / "1/model.pt")
    assert server.load(folder.name).status == 200
    truncate(files / "triple.pt", folder / "1/model.pt")
    server.load(folder.name).error(400)
    [entry] = index_of(server, folder.name)
    assert (entry["version"], entry["state"]) == ("1", "READY") and "truncated" in entry["reason"]
    assert factor_of(server, folder.name) == 2

    place(files / "triple.pt", folder / "1/model.pt")
    assert server.load(folder.name).status == 200
    assert [entry["reason"] for entry in index_of(server, folder.name)] == [""]


def test_a_failure_never_trades_a_serving_version_for_a_lower_one(server, folder, files):
    place(files / "double.pt", folder / "1/model.pt")
    place(files / "triple.pt", folder / "2/model.pt")
    assert server.load(folder.name).status == 200
    shutil.rmtree(folder / "2")
    truncate(files / "double.pt", folder / "3/model.pt")
    server.load(folder.name).error(400)
    assert states_of(server, folder.name) == [("2", "READY"), ("3", "UNAVAILABLE")]


def test_a_load_is_retried_with_back_off_until_its_side_file_comes(server, folder, files, tmp_path):
    gate = Gate(tmp_path / "late/gate")
    place_warming_at(gate, files, folder / "model.pt")
    assert "FileNotFoundError" in server.load(folder.name).error(400)
    server.wait_for("load_failed", model=folder.name, attempt=2)
    assert "did not load" in server.infer(folder.name).error(503)
    failed = f'pyplex_model_load_failed{{model="{folder.name}"}}'
    assert server.metric(failed) == 1
    began = time.monotonic()
    gate.path.parent.mkdir()
    gate.open()
    wait_until(lambda: states_of(server, folder.name) == [("1", "READY")])
    assert len(server.events("load_failed", model=folder.name)) <= 3 + time.monotonic() - began
    assert server.metric(failed) == 0
    for outcome in ("success", "failure"):
        loads = f'pyplex_model_loads_total{{model="{folder.name}",outcome="{outcome}"}}'
        assert server.metric(loads) == 1


def test_sighup_retries_a_load_that_timed_out(polled, files, tmp_path):
    gate = Gate(tmp_path / "gate")
    place_warming_at(gate, files, polled.models / "late.pt", load_timeout=0.5)
    assert "--load-timeout" in polled.load("late").error(400)
    polled.process.send_signal(signal.SIGHUP)
    # The timer's retries count on from 2, while one for a signal starts again.
    wait_until(lambda: len(polled.events("load_failed", model="late", attempt=1)) == 2)
    gate.open()
    polled.process.send_signal(signal.SIGHUP)
    wait_until(lambda: states_of(polled, "late") == [("1", "READY")])


def test_a_reload_with_no_descriptors_left_is_retried(polled, files):
    pid = polled.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        place(files / "triple.pt", polled.models / "starved.pt")
        assert "Too many open files" in polled.wait_for("scan_failed")["error"]
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: factor_of(polled, "starved") == 3)


def test_a_hung_load_holds_up_no_other_load_or_unload(
    server, folder, files, configured, tmp_path, background
):
    gate = Gate(tmp_path / "gate")
    place_warming_at(gate, files, folder / "model.pt")
    hung = background.submit(server.load, folder.name)
    try:
        gate.wait_until_reached()
        other = configured(method="count")
        assert server.infer(other, ONE).status == 200
        unload(server, other)
        assert states_of(server, folder.name) == [(None, "LOADING")]
        unload(server, folder.name)
    finally:
        gate.open()
    assert "unloaded meanwhile" in hung.result().error(400)
    assert "unloaded" in server.infer(folder.name).error(404)


def test_another_models_long_call_holds_up_no_load(server, configured, tmp_path, background):
    gate, name = Gate(tmp_path / "gate"), configured(method="wait", request_timeout=PATIENCE)
    call = background.submit(server.infer, name, text("gate", gate.path))
    try:
        gate.wait_until_reached()
        other = configured(method="count", warmup={"inputs": [ONE]})
        assert server.infer(other, ONE).outputs() == {"output_0": [2]}
    finally:
        gate.open()
    assert call.result().status == 200
