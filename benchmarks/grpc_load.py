"""Requests per second and p99 over gRPC, as Triton's perf_analyzer measures them."""

import contextlib
import csv
import subprocess
from pathlib import Path

import numpy as np

from benchmarks import http_servers, workloads
from benchmarks.http_load import CONNECTIONS, EAGER
from benchmarks.http_servers import HOST, Server
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import BenchmarkError, Settings, Unavailable

TRITON = "Triton's Python backend"


def _load(analyzer: Path, server: Server, seconds: float, report: Path) -> tuple[float, float]:
    """Returns the requests per second, and the p99 in milliseconds, over three windows."""
    shape = ",".join(map(str, np.load(server.workload.input).shape))
    command = [analyzer, "-m", "model", "-i", "grpc", "-u", f"{HOST}:{server.grpc_port}", "--async"]
    command += ["--shape", f"input:{shape}", "--concurrency-range", CONNECTIONS, "-f", report]
    # The rounds deal with noise, so any three windows count as stable.
    command += ["--measurement-interval", round(seconds * 1000), "--stability-percentage", 999]
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ended.returncode:
        raise BenchmarkError(f"perf_analyzer failed on {server.command[0]}: {ended.stderr}")
    server.check()
    (row,) = csv.DictReader(report.read_text().splitlines())
    return float(row["Inferences/Second"]), float(row["p99 latency"]) / 1000


def measure(settings: Settings) -> Findings:
    analyzer, workload = settings.setup("perf-analyzer"), workloads.one_layer(settings.folder)
    declared = {"name": "input", "datatype": "FP32", "shape": [-1, -1]}
    ours = http_servers.pyplex_configured(
        settings, workload, inputs=[declared], outputs=[declared | {"name": "output_0"}]
    )
    ours.command = [*ours.command, "--grpc-port=GRPC"]
    rates = {name: Entry(name) for name in (EAGER, TRITON)}
    delays = {name: Entry(name) for name in rates}
    with contextlib.ExitStack() as running:
        names = {running.enter_context(ours): EAGER}
        try:
            names[running.enter_context(http_servers.triton(settings, workload, grpc=True))] = (
                TRITON
            )
        except Unavailable as reason:
            rates[TRITON].note = delays[TRITON].note = str(reason)

        def turn(server: Server) -> tuple[float, float]:
            return _load(analyzer, server, settings.seconds, settings.folder / "report.csv")

        for server in names:
            turn(server)
        for server, samples in interleave(list(names), settings.long_rounds, turn).items():
            rate, delay = rates[names[server]], delays[names[server]]
            rate.samples, delay.samples = map(list, zip(*samples, strict=True))
            rate.note = server.note

    title = f"{workload.title} over gRPC"
    ratios = rates[EAGER].over(rates[TRITON])
    return Findings(
        [
            Comparison(title, "requests a second", list(rates.values())),
            Comparison(title, "p99, ms", list(delays.values())),
        ],
        [Target(f"{title}: the rate of {EAGER} / {TRITON}", ratios, at_least=2)],
    )
