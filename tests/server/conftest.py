import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tritonclient.http
from harness import GRPC, PATIENCE, Server, place

METHODS = [
    "echo",
    "arguments",
    "annotated",
    "numbers",
    "result",
    "gap",
    "fail",
    "wait",
    "end_a_child",
]


def pytest_collection_modifyitems(config, items):
    if not GRPC:
        config.hook.pytest_deselected(items=[each for each in items if "grpc" in each.keywords])
        items[:] = [each for each in items if "grpc" not in each.keywords]


def pytest_configure(config):
    config.addinivalue_line("markers", "grpc: left out of a build without gRPC")
    config.addinivalue_line("markers", "full: runs only in scripts/test --full")


@pytest.fixture(scope="session")
def tools():
    return Path(sys.executable).parent


@pytest.fixture(scope="session")
def torch_python(tools):
    return os.environ.get("PYPLEX_TEST_PYTHON", tools.parents[1] / "python/bin/python")


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    def export(python, *options):
        folder = tmp_path_factory.mktemp("files")
        script = Path(__file__).with_name("export_models.py")
        subprocess.run([python, "-B", script, folder, *options], check=True)
        return folder

    return export


@pytest.fixture(scope="session")
def files(export, torch_python, request):
    is_full = any(item.get_closest_marker("full") for item in request.session.items)
    return export(torch_python, *["--extras"] * is_full)


@pytest.fixture(scope="session")
def repository(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for method in METHODS:
        place(files / "methods.pt", folder / f"{method}.pt", method=method)
    for name in ("double.pt", "script.pt"):
        place(files / name, folder / name)
    return folder


@pytest.fixture(scope="session")
def server(repository):
    """The one that most tests share."""
    with Server(
        "--model-repository", repository, "-n", 2, "--allow-load", "--settle-time", 0, *GRPC
    ) as server:
        yield server


@pytest.fixture
def configured(server, repository, files, request):
    """Serves methods.pt with this configuration, under a name of the test's own."""
    names = []

    def configured(**config):
        names.append(f"{request.node.originalname}{len(names)}")
        place(files / "methods.pt", repository / f"{names[-1]}.pt", **config)
        reply = server.load(names[-1])
        assert reply.status == 200, reply.body
        return names[-1]

    yield configured
    for name in names:
        server.post(f"/v2/repository/models/{name}/unload")


@pytest.fixture(scope="session")
def served(server, repository, files):
    """Serves a method of client_models.Clients, once for each configuration, and gives its name."""
    names = {}

    def served(method, **config):
        key = repr((method, config))
        if key not in names:
            name = f"{method}-{len(names)}"
            place(files / "clients.pt", repository / f"{name}.pt", method=method, **config)
            reply = server.load(name)
            assert reply.status == 200, reply.body
            names[key] = name
        return names[key]

    return served


@pytest.fixture(scope="session")
def client_tools(tools):
    """The programs of the clients that only the full tests install."""
    cache = tools.parents[1]
    return {
        "python": cache / "client-tools/bin/python",
        "perf_analyzer": cache / "perf-analyzer/bin/perf_analyzer",
    }


@pytest.fixture
def connect_triton():
    clients = []

    def connect(server):
        address = f"127.0.0.1:{server.port}"
        clients.append(tritonclient.http.InferenceServerClient(address, network_timeout=PATIENCE))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def triton(connect_triton, server):
    return connect_triton(server)


@pytest.fixture
def background():
    executor = ThreadPoolExecutor(16)
    yield executor
    executor.shutdown(wait=False)
