"""Requests per second and p99 over HTTP, under load from wrk."""

import contextlib
import math
import statistics
import subprocess
from pathlib import Path

from benchmarks import footprint, http_servers, workloads
from benchmarks.http_servers import HOST, PATH, Server
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import ROOT, BenchmarkError, Settings, Unavailable
from benchmarks.workloads import Workload

CONNECTIONS = 16


def _load(wrk: Path, server: Server, seconds: float) -> tuple[float, float]:
    """Returns the requests per second, and the p99 in milliseconds."""
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{math.ceil(seconds)}s", "--timeout=30s"]
    script = ["-s", str(ROOT / "benchmarks/servers/load.lua")]
    url, body = f"http://{HOST}:{server.port}{PATH}", http_servers.request_body(server.workload)
    output = subprocess.check_output([str(wrk), *options, *script, url, "--", body], text=True)
    rate, p99, failures = map(float, output.splitlines()[-1].split())
    if failures:
        raise BenchmarkError(f"{failures:.0f} requests to {server.command} failed:\n{output}")
    server.check()
    return rate, p99


def _compare(settings: Settings, wrk: Path, workload: Workload) -> Findings:
    absent = []
    with contextlib.ExitStack() as running:
        names = {running.enter_context(http_servers.pyplex(settings, workload)): "`pyplex serve`"}
        for name, make in http_servers.PEERS.items():
            try:
                names[running.enter_context(make(settings, workload))] = name
            except Unavailable as reason:
                absent.append(Entry(name, note=str(reason)))
        for server in names:
            _load(wrk, server, 1)
        samples = interleave(
            list(names), settings.long_rounds, lambda each: _load(wrk, each, settings.seconds)
        )
        rates, delays = [], []
        for server, name in names.items():
            rate, p99 = map(list, zip(*samples[server], strict=True))
            rates.append(Entry(name, rate, footprint.alone_mib([server.pid]), server.note))
            delays.append(Entry(name, p99))

    # Each target compares pyplex with the peer that does best on that measure.
    none = Entry("any peer")
    fastest = max(rates[1:], key=lambda peer: statistics.median(peer.samples), default=none)
    lowest_p99 = min(delays[1:], key=lambda peer: statistics.median(peer.samples), default=none)
    title = f"{workload.title} over HTTP"
    return Findings(
        [
            Comparison(title, "requests a second", rates + absent, plotted=True),
            Comparison(title, "p99, ms", delays),
        ],
        [
            Target(f"{title}: pyplex's rate / {fastest.name}", rates[0].over(fastest), at_least=3),
            Target(
                f"{title}: pyplex's p99 / {lowest_p99.name}", delays[0].over(lowest_p99), below=1
            ),
        ],
    )


def measure(settings: Settings) -> Findings:
    wrk = settings.setup("wrk")
    findings = Findings()
    for make in (workloads.one_layer, workloads.small_operators):
        part = _compare(settings, wrk, make(settings.folder))
        findings.comparisons += part.comparisons
        findings.targets += part.targets
    return findings
