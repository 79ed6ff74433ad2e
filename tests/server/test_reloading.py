"""Versions, reloads, and the repository's bounds."""

import json
import os
import re
import signal
import struct
import zipfile
from pathlib import Path

import pytest
from harness import Gate, Server, place, tensor, text, traffic, wait_until

ONE = tensor("x", [1])


def factor_of(server, model):
    return server.infer(model, ONE).outputs()["output_0"][0]


def test_a_new_version_takes_over_and_a_bad_one_does_not(server, repository, files):
    folder = repository / "rolling"
    place(files / "double.pt", folder / "9/model.pt")
    assert server.load("rolling").status == 200
    with traffic(server, "rolling") as factors:
        place(files / "triple.pt", folder / "10/model.pt")
        assert server.load("rolling").status == 200
        assert factor_of(server, "rolling") == 3

        place(
            files / "methods.pt",
            folder / "11/model.pt",
            method="fail",
            warmup={"inputs": [text("text", "cold")]},
        )
        assert "ValueError: cold" in server.load("rolling").error(400)
        (folder / "11/model.pt").write_bytes((files / "double.pt").read_bytes()[:500])
        assert "truncated" in server.load("rolling").error(400)
    assert set(factors) <= {2, 3} and factor_of(server, "rolling/versions/10") == 3
    assert "only '10'" in server.infer("rolling/versions/9", ONE).error(404)
    assert server.get("/v2/health/ready").status == 200

    def states(**request):
        index = server.post("/v2/repository/index", request).json()
        return [(entry["version"], entry["state"]) for entry in index if entry["name"] == "rolling"]

    assert states() == [("10", "READY"), ("11", "UNAVAILABLE")]
    assert states(ready=True) == [("10", "READY")]


def test_several_versions_side_by_side(server, repository, files):
    for version, name in enumerate(["double.pt", "double.pt", "triple.pt"], 1):
        place(files / name, repository / f"several/{version}/{name}")
    (repository / "several/pyplex.json").write_text(json.dumps({"versions": 2}))
    assert server.load("several").status == 200
    assert server.get("/v2/models/several").json()["versions"] == ["2", "3"]
    assert (factor_of(server, "several/versions/2"), factor_of(server, "several")) == (2, 3)


def test_a_running_request_outlives_its_model(server, configured, background, tmp_path):
    name, gate = configured(method="wait"), Gate(tmp_path / "gate")
    running = background.submit(server.infer, name, text("gate", gate.path))
    gate.wait_until_reached()
    assert server.post(f"/v2/repository/models/{name}/unload").status == 200
    assert "unloaded" in server.infer(name).error(404)
    gate.open()
    assert running.result().outputs() == {"output_0": ["passed"]}


def test_a_model_that_has_gone_takes_its_metrics_along(server, repository, files):
    place(files / "double.pt", repository / "passing.pt", batching={"max_batch_size": 2})
    assert server.load("passing").status == 200
    assert factor_of(server, "passing") == factor_of(server, "passing") == 2
    server.infer("passing").error(400)
    assert server.post("/v2/repository/models/passing/unload").status == 200
    server.load("absent").error(404)
    assert server.metric('pyplex_inference_requests_total{code="200",model="passing"}') == 2

    (repository / "passing.pt").unlink()
    wait_until(lambda: server.load("absent") and b"passing" not in server.get("/metrics").body)


def test_an_unzipped_package_with_a_space_in_its_name(server, repository, files):
    zipfile.ZipFile(files / "triple.pt").extractall(repository / "un zipped")
    assert server.load("un%20zipped").status == 200
    assert factor_of(server, "un%20zipped") == 3


def test_loading_never_leaves_the_repository(server, repository, files):
    outside = os.path.relpath(files, repository)
    for name in ("..", f"{outside}/triple", f"{outside}/triple.pt", f"{files}/triple.pt"):
        assert "there is no model" in server.load(name.replace("/", "%2F")).error(404)

    (repository / "linked_file.pt").symlink_to(files / "triple.pt")
    (repository / "linked_folder").symlink_to(files)
    (repository / "linked_version").mkdir()
    (repository / "linked_version/1").symlink_to(files)
    place(files / "triple.pt", repository / "linked_config.pt")
    (repository / "linked_config.pt.json").symlink_to(files / "triple.pt")
    for name in ("file", "folder", "version", "config"):
        assert "leads out of the model repository" in server.load(f"linked_{name}").error(400)

    (repository / "alias.pt").symlink_to("double.pt")
    assert server.load("alias").status == 200


def test_changed_files_are_picked_up_by_polling_and_on_sighup(files, tmp_path):
    model = tmp_path / "polled/model.pt"
    place(files / "double.pt", model)
    (tmp_path / "polled/broken.pt").write_text("not yet a model")
    with Server(
        "--model-repository", model.parent, "-n", 1, "--poll", 0.1, "--settle-time", 0
    ) as server:
        assert server.get("/v2/health/ready").error(503) == "1 of 2 models cannot serve"
        assert "did not load" in server.infer("broken", ONE).error(503)
        place(files / "triple.pt", model)
        wait_until(lambda: factor_of(server, "model") == 3)
        assert len(server.events("load_failed", attempt=1)) == 1
        place(files / "double.pt", model.with_name("broken.pt"))
        wait_until(lambda: server.get("/v2/health/ready").status == 200)

    with Server("--model", f"named={model.parent}/", "-n", 1) as server:
        place(files / "double.pt", model)
        assert factor_of(server, "named") == 3
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: factor_of(server, "named") == 2)


def test_a_reload_sees_into_an_unzipped_model_and_forgets_a_broken_one(files, tmp_path):
    zipfile.ZipFile(files / "double.pt").extractall(tmp_path / "unzipped")
    (tmp_path / "broken.pt").write_text("not a model")
    with Server("--model-repository", tmp_path, "-n", 1, "--settle-time", 0) as server:
        assert server.get("/v2/health/ready").status == 503
        (tmp_path / "broken.pt").unlink()
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.get("/v2/health/ready").status == 200)
        assert "there is no model" in server.infer("broken", ONE).error(404)

        assert factor_of(server, "unzipped") == 2
        [weights] = tmp_path.glob("unzipped/*/.data/*.storage")
        weights.write_bytes(struct.pack("<f", 5))
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: factor_of(server, "unzipped") == 5)
        assert len(server.events("model_loaded")) == 2


def usage(server):
    process = Path(f"/proc/{server.process.pid}")
    private = int(re.search(r"^RssAnon:\s+(\d+)", (process / "status").read_text(), re.M)[1])
    return {
        "private KiB": private,
        "archives": len(set(re.findall(r"(\d+) +/memfd:pyplex", (process / "maps").read_text()))),
        "descriptors": len(os.listdir(process / "fd")),
        "threads": len(os.listdir(process / "task")),
    }


@pytest.mark.full
def test_100_reloads_under_load_fail_no_request_and_leave_memory_flat(files, tmp_path):
    model = tmp_path / "model.pt"
    batching = {"max_batch_size": 8, "max_wait_ms": 1}
    place(files / "heavy.pt", model, batching=batching, warmup={"inputs": [ONE]})
    with Server("--model", f"model={model}", "-n", 2, "--allow-load") as server:
        with traffic(server, "model") as factors:
            for count in range(110):
                assert server.load("model").status == 200
                if count == 9:
                    before = usage(server)
            after = usage(server)
        print(f"{len(factors)} requests, from {before} to {after}")
        assert after["private KiB"] - before["private KiB"] < 8192
        assert after["archives"] <= 3
        assert after["descriptors"] <= before["descriptors"] + 2
        assert after["threads"] <= before["threads"] + 2
