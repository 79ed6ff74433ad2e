"""Requests per second and p99 over HTTP, under load from wrk."""

import contextlib
import math
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import footprint, http_servers, workloads
from benchmarks.http_servers import HOST, PATH, Server
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import ROOT, BenchmarkError, Settings, Unavailable
from benchmarks.workloads import Workload

CONNECTIONS = 16
EAGER, OPTIMIZED = "`pyplex serve`", "`pyplex serve`, optimised"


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


def _compare(
    settings: Settings, wrk: Path, workload: Workload, judged: str, least: float
) -> Findings:
    """The rate of our server named `judged` should be `least` times the best peer's."""
    makers = dict(http_servers.PEERS)
    if judged == OPTIMIZED:
        makers = {OPTIMIZED: http_servers.pyplex_optimized, **makers}
    absent = []
    with contextlib.ExitStack() as running:
        names = {running.enter_context(http_servers.pyplex(settings, workload)): EAGER}
        for name, make in makers.items():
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

    title = f"{workload.title} over HTTP"
    rate_name, rate_ratios = _against_best_peer(rates, judged, max)
    p99_name, p99_ratios = _against_best_peer(delays, judged, min)
    return Findings(
        [
            Comparison(title, "requests a second", rates + absent, plotted=True),
            Comparison(title, "p99, ms", delays),
        ],
        [
            Target(f"{title}: the rate of {rate_name}", rate_ratios, at_least=least),
            Target(f"{title}: the p99 of {p99_name}", p99_ratios, below=1),
        ],
    )


def _against_best_peer(
    entries: list[Entry], judged: str, choose: Callable[..., Entry]
) -> tuple[str, list[float]]:
    """The name and the samples of a ratio to the peer whose median `choose` picks."""
    peers = [each for each in entries if each.name in http_servers.PEERS]
    best = choose(peers, key=Entry.median, default=Entry("any peer"))
    ours = next((each for each in entries if each.name == judged), Entry(judged))
    return f"{judged} / {best.name}", ours.over(best)


def measure(settings: Settings) -> Findings:
    wrk = settings.setup("wrk")
    findings = Findings()
    for make, judged, least in (
        (workloads.one_layer, EAGER, 3),
        (workloads.small_operators, OPTIMIZED, 5),
    ):
        part = _compare(settings, wrk, make(settings.folder), judged, least)
        findings.comparisons += part.comparisons
        findings.targets += part.targets
    return findings
