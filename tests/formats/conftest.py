import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "server"))
from harness import PYPLEX, Server

# The libraries were installed without .pyc files, and compiling them takes seconds each time.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("repository")


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder whose modules count as installed, in the server and the commands."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="session")
def server(repository, site, tmp_path_factory):
    options = ["--python", sys.executable, "-n", 2, "--allow-load", "--settle-time", 0]
    variables = {"PYTHONPATH": str(site), "HF_MODULES_CACHE": str(tmp_path_factory.mktemp("code"))}
    with Server("--model-repository", repository, *options, environment=variables) as server:
        yield server


class Model:
    """A folder in the repository."""

    def __init__(self, server, folder):
        self.server, self.folder, self.name = server, folder, folder.name
        folder.mkdir()

    def write(self, files=None, **config):
        if config:
            (self.folder / "pyplex.json").write_text(json.dumps(config))
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))
        return self

    def load(self):
        reply = self.server.load(self.name)
        assert reply.status == 200, reply.body
        return self

    def refusal(self):
        return self.server.load(self.name).error(400)

    def unload(self):
        self.server.post(f"/v2/repository/models/{self.name}/unload")

    def __call__(self, *inputs, **fields):
        return self.server.infer(self.name, *inputs, **fields)

    def metadata(self):
        return self.server.get(f"/v2/models/{self.name}").json()

    def shared_bytes(self):
        """The size of each memory file of the model's, by how often the server has it mapped."""
        process = Path(f"/proc/{self.server.process.pid}")
        mappings = {}
        for line in (process / "maps").read_text().splitlines():
            if f"memfd:pyplex:{self.name}" in line:
                span, _, _, _, inode, *_ = line.split()
                start, end = (int(address, 16) for address in span.split("-"))
                mappings.setdefault(inode, []).append(end - start)
        return sorted((max(sizes), len(sizes)) for sizes in mappings.values())


@pytest.fixture
def model(server, repository):
    """Makes a model's folder, and unloads the model after the test."""
    models = []

    def model(files=None, **config):
        folder = repository / f"model{len(list(repository.iterdir())):03}"
        models.append(Model(server, folder).write(files, **config))
        return models[-1]

    yield model
    for each in models:
        each.unload()


@pytest.fixture
def pyplex(tmp_path, site):
    def pyplex(command, *arguments, python=sys.executable, status=0, **variables):
        result = subprocess.run(
            [PYPLEX, command, "--python", python, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)} | {k: str(v) for k, v in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert result.returncode == status, result.stderr
        return result

    return pyplex
