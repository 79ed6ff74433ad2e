"""Running under KServe: its client, its manifests, and how it hands over an oci:// model."""

import re
import subprocess
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, Server, place, tensor
from test_tls import identity, pems  # noqa: F401  (a fixture)

CHECKS = Path(__file__).with_name("kserve_checks.py")
ASYNC = {"MODEL_INIT_MODE": "async"}
SCRIPT = """
import pathlib, sys
sys.path.append(str(pathlib.Path(__file__).parent / "lib"))
from helper import FACTOR

def load():
    return lambda x: x * FACTOR
"""


@contextmanager
def sidecar(models, mount_point):
    """A process that alone sees `models` at `mount_point`. Yields the path to them through it."""
    mount_point.mkdir()
    script = 'mount --bind "$0" "$1" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, models, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this system allows no mount namespace")
        assert not any(mount_point.iterdir())
        yield Path(f"/proc/{process.pid}/root{mount_point}")


def test_models_that_arrive_late_from_another_mount_namespace(files, tmp_path):
    image, link = tmp_path / "image", tmp_path / "models"
    place(files / "double.pt", image / "zipped/1/model.pt")
    zipfile.ZipFile(files / "double.pt").extractall(image / "unzipped")
    (image / "script/lib").mkdir(parents=True)
    (image / "script/model.py").write_text(SCRIPT)
    (image / "script/lib/helper.py").write_text("FACTOR = 2")
    (image / "linked.pt").symlink_to("zipped/1/model.pt")
    (image / "escaping.pt").symlink_to(files / "double.pt")
    options = ["--model-repository", link, "--model", f"named={link}/unzipped"]
    with (
        Server(
            *options, "-n", 1, "--settle-time", 0, until="awaiting_files", environment=ASYNC
        ) as server,
        sidecar(image, tmp_path / "inside") as inside,
    ):
        assert server.get("/v2/health/live").status == 200
        assert "have not arrived" in server.get("/v2/health/ready").error(503)
        server.infer("named", tensor("x", [1])).error(503)
        link.symlink_to(inside)
        server.wait_for("started")
        for name in ("zipped", "unzipped", "script", "linked", "named"):
            assert server.infer(name, tensor("x", [1])).outputs() == {"output_0": [2]}, name
        assert "leads out of" in server.infer("escaping", tensor("x", [1])).error(503)


def test_the_wait_for_files_has_an_end(tmp_path):
    options = ["--model-repository", tmp_path / "never"]
    with Server(*options, until="awaiting_files", environment=ASYNC):
        pass  # SIGTERM ends it well.
    with Server(*options, "--load-timeout", 0.2, until="listening", environment=ASYNC) as server:
        assert server.process.wait(PATIENCE) == 1
        assert "cannot read the folder" in server.log_path.read_text()


@pytest.mark.full
def test_the_manifests_follow_the_schemas(client_tools, tmp_path):
    runtime = (ROOT / "deploy/serving-runtime.yaml").read_text()
    page = (ROOT / "docs/reference/deploying.md").read_text()
    services = re.findall(r"```yaml\n(apiVersion: serving.*?)```", page, re.DOTALL)
    assert len(services) == 2
    misspelt = runtime.replace("periodSeconds", "periodSecs")
    path = tmp_path / "manifests.yaml"
    path.write_text("---\n".join([runtime, *services, misspelt]))
    command = [client_tools["python"], CHECKS, "manifests", path]
    *good, bad = subprocess.check_output(command, text=True).splitlines()
    assert good == ["valid"] * 3 and "unknown key periodSecs" in bad


@pytest.mark.full
@pytest.mark.grpc
def test_its_grpc_client_with_the_runtimes_arguments(client_tools, files, pems, tmp_path):  # noqa: F811
    place(files / "clients.pt", tmp_path / "sample.pt", method="sample")
    runtime = (ROOT / "deploy/serving-runtime.yaml").read_text()
    changes = {
        "{{.Name}}": "double",
        "/mnt/models": f"{files}/double.pt",
        "=9000": "=0",
        "delay=5": "delay=0",
    }
    for old, new in changes.items():
        assert old in runtime
        runtime = runtime.replace(old, new)
    arguments = re.findall(r"^ +- (--\S+)$", runtime, re.MULTILINE)
    with Server(*arguments, "--model-repository", tmp_path, *identity(pems)) as server:
        command = [client_tools["python"], CHECKS, "client", server.grpc, pems / "first.pem"]
        subprocess.run(command, check=True)
