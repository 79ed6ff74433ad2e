"""Starts `pyplex serve` on loopback, and talks to it. It needs only the standard library."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYPLEX = Path(os.environ.get("PYPLEX_TEST_BUILD", ROOT / "build")) / "bin/pyplex"
# The options that turn gRPC on, in a build that has it.
GRPC = () if os.environ.get("PYPLEX_TEST_GRPC") == "0" else ("--grpc-port", 0)
# Only there to end a hang.
PATIENCE = 600


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def tensor(name, data, datatype="FP32", shape=None):
    if shape is None:
        shape, inner = [], data
        while isinstance(inner, list):
            shape.append(len(inner))
            inner = inner[0] if inner else None
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def spec(name, *shape, datatype="FP32", **more):
    return {"name": name, "datatype": datatype, "shape": list(shape), **more}


def text(name, *strings):
    return tensor(name, [str(string) for string in strings], "BYTES")


def place(source, target, **config):
    """Puts a model's file in place, by renaming, after its configuration if it has one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if config:
        Path(f"{target}.json").write_text(json.dumps(config))
    os.replace(shutil.copy(source, target.with_name(".partial")), target)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        return json.loads(self.body)

    def outputs(self):
        assert self.status == 200, self.body
        return {output["name"]: output["data"] for output in self.json()["outputs"]}

    def error(self, status):
        assert (self.status, self.headers["Content-Type"]) == (status, "application/json"), (
            self.body
        )
        return self.json()["error"]


class Client:
    """Makes a connection for each request, unless it is given one."""

    def __init__(self, port):
        self.port = port

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def request(self, method, path, body=None, headers=None, connection=None):
        if connection is None:
            with self.connect() as own:
                return self.request(method, path, body, headers, own)
        connection.request(method, path, body, headers or {})
        return Reply.read(connection.getresponse())

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=b"", **options):
        return self.request(
            "POST", path, body if isinstance(body, bytes) else json.dumps(body), **options
        )

    def infer(self, model, *inputs, connection=None, **fields):
        return self.post(
            f"/v2/models/{model}/infer", {"inputs": inputs, **fields}, connection=connection
        )

    def load(self, model):
        return self.post(f"/v2/repository/models/{model}/load")

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, message):
        """Sends exactly these bytes."""
        with self.socket() as stream:
            stream.sendall(message)
            return read_reply(stream)

    def metric(self, series):
        lines = self.get("/metrics").body.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(series))


def read_reply(stream):
    response = http.client.HTTPResponse(stream)
    response.begin()
    return Reply.read(response)


class Server(Client):
    """As a context manager, it checks that the server ends well on SIGTERM."""

    def __init__(self, *arguments, port=0, until="started", environment=None, command=(PYPLEX,)):
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name, "log")
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--port", str(port), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | (environment or {}),
            )
        try:
            listening = self.wait_for("listening")
            self.url, self.grpc = listening["url"], listening.get("grpc")
            self.wait_for(until)
        except BaseException:
            self.process.kill()
            raise
        super().__init__(int(self.url.rpartition(":")[2]))

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None and self.process.returncode is None:
                self.process.send_signal(signal.SIGTERM)
                assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
            self.process.wait()
            print(self.log_path.read_text()[-20000:])
            self.folder.cleanup()

    def events(self, name, **fields):
        lines = self.log_path.read_text().split("\n")[:-1]
        records = (json.loads(line) for line in lines if line.startswith("{"))
        return [r for r in records if ({"event": name} | fields).items() <= r.items()]

    def wait_for(self, name, **fields):
        def latest():
            has_ended = self.process.poll() is not None
            found = self.events(name, **fields)
            assert found or not has_ended, self.log_path.read_text()
            return found and found[-1]

        return wait_until(latest)


class Gate:
    """The test's side of served_models.wait_at."""

    def __init__(self, path):
        self.path = path

    def wait_until_reached(self):
        wait_until(Path(f"{self.path}.reached").exists)

    def open(self):
        self.path.touch()


@contextmanager
def traffic(client, model, callers=4):
    """Calls a Scale model while the block runs, and fails if any request does.

    It yields the factors that the replies show, as they come.
    """
    factors, failures, stopping = [], [], threading.Event()

    def call(value):
        with client.connect() as connection:
            while not stopping.is_set():
                try:
                    reply = client.infer(model, tensor("x", [value, 1]), connection=connection)
                    product, factor = reply.outputs()["output_0"]
                    assert product == value * factor
                    factors.append(factor)
                except Exception as error:
                    failures.append(error)
                    return

    threads = [threading.Thread(target=call, args=(i + 2,)) for i in range(callers)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: factors or failures)
        yield factors
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
    assert not failures
