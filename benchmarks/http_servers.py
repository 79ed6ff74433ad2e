"""The HTTP servers, each with one worker for each core, on loopback."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from benchmarks import compiled, workers
from benchmarks.settings import CORES, ROOT, BenchmarkError, Settings, Unavailable
from benchmarks.systems import describe_python
from benchmarks.workloads import Workload

HOST = "127.0.0.1"
PATH = "/v2/models/model/infer"
_START_SECONDS = 300


def request_body(workload: Workload) -> str:
    example = np.load(workload.input)
    tensor = {"name": "input", "datatype": "FP32", "shape": example.shape}
    return json.dumps({"inputs": [{**tensor, "data": example.ravel().tolist()}]})


@dataclass(eq=False)
class Server:
    """A context manager that runs a server. PORT and GRPC in its command are free ports."""

    workload: Workload
    command: Sequence[object]
    variables: dict[str, str] = field(default_factory=dict)
    note: str = ""
    ready_path: str = ""  # to wait for, in place of an answer to the workload

    def __enter__(self) -> "Server":
        """Raises Unavailable if it never answers."""
        with socket.create_server((HOST, 0)) as free, socket.create_server((HOST, 0)) as other:
            self.port, self.grpc_port = free.getsockname()[1], other.getsockname()[1]
        package = {"BENCHMARK_PACKAGE": str(self.workload.package)}
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        self._process = subprocess.Popen(
            [
                word.replace("PORT", str(self.port)).replace("GRPC", str(self.grpc_port))
                if isinstance(word, str)
                else str(word)
                for word in self.command
            ],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            cwd=self.workload.package.parent,
            env={**workers.environment(), **package, **self.variables},
            preexec_fn=os.setpgrp,
        )
        self.pid = self._process.pid
        try:
            self._wait_until_it_answers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # SIGINT lets the server remove its shared memory and its sockets.
        self._process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._log.close()

    def check(self) -> None:
        """Compares one answer with stock Python's output."""
        status, body = self._post()
        if status == 200:
            (output,) = json.loads(body)["outputs"]
            if self.workload.is_right(np.reshape(output["data"], output["shape"])):
                return
        raise BenchmarkError(f"{self.command[0]} gave a wrong answer: {status} {body[:200]!r}")

    def _post(self) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as client:
            headers = {"Content-Type": "application/json"}
            client.request("POST", PATH, request_body(self.workload), headers)
            response = client.getresponse()
            return response.status, response.read()

    def _is_ready(self) -> bool:
        if not self.ready_path:
            return self._post()[0] == 200
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as client:
            client.request("GET", self.ready_path)
            return client.getresponse().status == 200

    def _wait_until_it_answers(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if self._is_ready():
                    return
            time.sleep(0.1)
        self._log.seek(0)
        log = self._log.read()
        sys.stderr.write(log)
        last = log.strip().rpartition("\n")[2]
        raise Unavailable(f"it did not start: {last}")


def pyplex(settings: Settings, workload: Workload) -> Server:
    command = [settings.build / "bin/pyplex", "serve", "-n", CORES, "--compute-threads=1"]
    model = Path(f"model={workload.package}")
    return Server(workload, [*command, f"--host={HOST}", "--port=PORT", "--model", model])


def pyplex_configured(settings: Settings, workload: Workload, **config: object) -> Server:
    package = Path(tempfile.mkdtemp(dir=settings.folder), "model.pt")
    package.symlink_to(workload.package)
    package.with_name("model.pt.json").write_text(json.dumps(config))
    return pyplex(settings, replace(workload, package=package))


def pyplex_optimized(settings: Settings, workload: Workload) -> Server:
    return pyplex(settings, compiled.optimize(settings, workload))


def _gunicorn(settings: Settings, workload: Workload, worker: str, application: str) -> Server:
    command = [settings.setup("gunicorn"), "-m", "gunicorn", "--preload", "--workers", CORES]
    options = ["--worker-class", worker, f"--bind={HOST}:PORT", "--no-control-socket"]
    return Server(workload, [*command, *options, f"benchmarks.servers.gunicorn_apps:{application}"])


def gunicorn_sync(settings: Settings, workload: Workload) -> Server:
    return _gunicorn(settings, workload, "sync", "wsgi")


def gunicorn_uvicorn(settings: Settings, workload: Workload) -> Server:
    return _gunicorn(settings, workload, "uvicorn_worker.UvicornWorker", "asgi")


def litserve(settings: Settings, workload: Workload) -> Server:
    python = settings.setup("litserve")
    return Server(workload, [python, "-m", "benchmarks.servers.litserve_app", "PORT", CORES])


def triton(settings: Settings, workload: Workload, grpc: bool = False) -> Server:
    python = settings.setup("triton")
    prefix = python.parents[1]
    server = next(prefix.glob("lib/python3.*/site-packages/pytriton/tritonserver"))
    model = Path(tempfile.mkdtemp(dir=settings.folder), "model")
    (model / "1").mkdir(parents=True)
    shutil.copy(ROOT / "benchmarks/servers/triton_model.py", model / "1/model.py")
    (model / "1/benchmarks").symlink_to(ROOT / "benchmarks")  # The backend ignores PYTHONPATH.
    (model / "config.pbtxt").write_text(
        'backend: "python"\n'
        'input { name: "input" data_type: TYPE_FP32 dims: [-1, -1] }\n'
        'output { name: "output_0" data_type: TYPE_FP32 dims: [-1, -1] }\n'
        f"instance_group {{ kind: KIND_CPU count: {CORES} }}\n"
    )
    command = [
        *(server / "bin/tritonserver", "--disable-auto-complete-config"),
        *("--model-repository", model.parent, "--backend-directory", server / "backends"),
        *(f"--http-address={HOST}", "--http-port=PORT", "--http-thread-count", CORES),
        *([f"--grpc-address={HOST}", "--grpc-port=GRPC"] if grpc else ["--allow-grpc=false"]),
        "--allow-metrics=false",
    ]
    variables = {"PYTHONHOME": str(prefix), "LD_LIBRARY_PATH": str(prefix / "lib")}
    return Server(workload, command, variables, f"another build: {describe_python(python)}")


PEERS: dict[str, Callable[[Settings, Workload], Server]] = {
    "gunicorn, sync workers": gunicorn_sync,
    "gunicorn, uvicorn workers": gunicorn_uvicorn,
    "LitServe": litserve,
    "Triton's Python backend": triton,
}
