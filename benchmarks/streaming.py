"""A language model's tokens per second, as server-sent events and in the host's own process."""

import contextlib
import http.client
import json
import time
from collections.abc import Callable

import numpy as np

from benchmarks import http_servers, workloads
from benchmarks.http_servers import HOST, Server
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, BenchmarkError, Settings
from benchmarks.workers import Worker


def _over_http(server: Server, prompt: str) -> float:
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=60)) as client:
        start = time.perf_counter()
        client.request("POST", "/v2/models/model/generate_stream", json.dumps({"prompt": prompt}))
        events = [
            json.loads(line[6:]) for line in client.getresponse() if line.startswith(b"data: ")
        ]
        seconds = time.perf_counter() - start
    text = "".join(event.get("text_output", "") for event in events)
    if not server.workload.is_right(np.array([text])):
        raise BenchmarkError(f"the stream is not stock Python's text: {events}")
    return len(events) / seconds


def _in_process(worker: Worker, prompt: str) -> float:
    worker.send("stream", prompt)
    return float(worker.receive()[0])


def measure(settings: Settings) -> Findings:
    workload = workloads.distilgpt2()
    prompt = str(np.load(workload.input)[0])
    server = http_servers.pyplex_configured(settings, workload, method="stream")
    server.ready_path = "/v2/health/ready"
    command = [settings.build / "benchmarks/pyplex_worker", CORES]
    with server, contextlib.closing(Worker(command, 1, {})) as worker:
        worker.receive()
        worker.send("load", workload.package)
        worker.receive()
        turns: dict[str, Callable[[], float]] = {
            "`pyplex serve`": lambda: _over_http(server, prompt),
            "`ResultStream`": lambda: _in_process(worker, prompt),
        }
        for turn in CORES * list(turns.values()):
            turn()
        samples = interleave(list(turns), settings.rounds, lambda name: turns[name]())
    served, own = (Entry(name, rates) for name, rates in samples.items())
    title = f"{workload.title}, streamed"
    return Findings(
        [Comparison(title, "tokens a second", [served, own])],
        [Target(f"{title}: {served.name} / {own.name}", served.over(own), at_least=0.9)],
    )
