"""Frozen: see README.md. The server's flags, keys and metrics for overload and crashes."""

import json
import shutil
import zipfile

from harness import Server, tensor


def test_the_names(files, tmp_path):
    shutil.copy(files / "model.pt", tmp_path)
    config = {"priority": 1, "max_concurrency": 1, "isolate": True}
    (tmp_path / "model.pt.json").write_text(json.dumps(config))
    options = ["-n", 1, "--on-crash", "replace", "--max-crashes", 1]
    with Server("--model-repository", tmp_path, *options) as server:
        parameters = {"priority": 1, "timeout": 600_000_000}
        assert server.infer("model", tensor("x", [[1, 2]]), parameters=parameters).status == 200
        metrics = server.get("/metrics").body.decode()
    for name in ("requests_shed_total", "requests_cancelled_total", "batch_reruns_total"):
        assert f'pyplex_{name}{{model="model"' in metrics
    assert 'pyplex_interpreter_crashes_total{python="' in metrics


def test_sessions_and_placement(files, tmp_path):
    shutil.copy(files / "model.pt", tmp_path)
    (tmp_path / "model.pt.json").write_text(json.dumps({"device": "cpu", "dtype": "float32"}))
    options = ["-n", 1, "--sessions", 2, "--device", "cpu", "--dtype", "float32"]
    with Server("--model-repository", tmp_path, *options) as server:
        assert server.infer("model", tensor("x", [[1, 2]])).status == 200


def test_a_package_is_served_whatever_config_pbtxt_lies_beside_it(files, tmp_path):
    (tmp_path / "model/1").mkdir(parents=True)
    shutil.copy(files / "model.pt", tmp_path / "model/1")
    (tmp_path / "model/config.pbtxt").write_text('backend: "onnxruntime"')
    with Server("--model-repository", tmp_path, "-n", 1) as server:
        assert server.infer("model", tensor("x", [[1, 2]])).status == 200


def test_so_is_an_unzipped_package(files, tmp_path):
    with zipfile.ZipFile(files / "model.pt") as archive:
        archive.extractall(tmp_path / "unzipped")
    (tmp_path / "models/model").mkdir(parents=True)
    (tmp_path / "unzipped/model").rename(tmp_path / "models/model/1")
    (tmp_path / "models/model/config.pbtxt").write_text('backend: "onnxruntime"')
    with Server("--model-repository", tmp_path / "models", "-n", 1) as server:
        assert server.infer("model", tensor("x", [[1, 2]])).outputs() == {"output_0": [2, 4]}


def test_naming_the_method_keeps_torchscripts_own_names_beside_a_config_pbtxt(files, tmp_path):
    (tmp_path / "model/1").mkdir(parents=True)
    shutil.copy(files / "script.pt", tmp_path / "model/1/model.pt")
    (tmp_path / "model/config.pbtxt").write_text('backend: "onnxruntime"')
    (tmp_path / "model/pyplex.json").write_text(json.dumps({"method": "forward"}))
    with Server("--model-repository", tmp_path, "-n", 1) as server:
        assert server.infer("model", tensor("x", [[1, 2]])).outputs() == {"output_0": [2, 4]}
