"""How long it takes to start interpreters, and to load a large package in them."""

import sys
import time

from benchmarks import contenders, footprint, workloads
from benchmarks.contenders import Contender
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import Settings

MANY = 8
_IMPORT_TORCH = "import sys, torch; print('ready', flush=True); sys.stdin.read()"


def measure_start(settings: Settings) -> Findings:
    field = {
        Contender("", 1, [[sys.executable, "-c", _IMPORT_TORCH]]): Entry("stock `import torch`"),
        contenders.pyplex(settings, 1): Entry("pyplex, 1 interpreter"),
        contenders.pyplex(settings, MANY): Entry(f"pyplex, {MANY} interpreters"),
    }

    def seconds(contender: Contender) -> float:
        start = time.perf_counter()
        with contender:
            elapsed = time.perf_counter() - start
            if field[contender].memory_mib is None:
                field[contender].memory_mib = footprint.alone_mib(contender.pids)
        return elapsed

    interleave(list(field)[:2], 1, seconds)  # This fills the page cache.
    for contender, samples in interleave(list(field), settings.long_rounds, seconds).items():
        field[contender].samples = samples
    stock, one, many = field.values()
    return Findings(
        [Comparison("Starting with torch", "seconds", [one, stock, many])],
        [
            Target(f"Starting 1 interpreter / {stock.name}", one.over(stock), at_most=1),
            Target(f"Starting {MANY} interpreters / {stock.name}", many.over(stock), at_most=5),
        ],
    )


def measure_load(settings: Settings) -> Findings:
    # Each layer is 4 MiB.
    workload = workloads.large_weights(settings.folder, max(1, settings.weights_mib // 2), 1024)
    names = {
        contenders.pyplex(settings, MANY): f"pyplex, {MANY} interpreters",
        contenders.python_processes(settings, 1): "one stock process",
    }

    def seconds(contender: Contender) -> tuple[float, float]:
        contender.ask("unload")
        start = time.perf_counter()
        contender.ask("load", workload.package)
        loaded = time.perf_counter()
        contender.ask("warm", workload.input)
        warmed = time.perf_counter()
        contender.run(0)
        contender.check(workload)
        return loaded - start, warmed - start

    with contenders.serving([(contender, workload) for contender in names]):
        times = interleave(list(names), settings.long_rounds, seconds)
        loading = [Entry(names[each], [load for load, _ in times[each]]) for each in names]
        calling = [
            Entry(names[each], [both for _, both in times[each]], footprint.alone_mib(each.pids))
            for each in names
        ]
    ours, stock = loading
    title = f"Loading a {workload.title} package"
    return Findings(
        [
            Comparison(title, "seconds", loading),
            Comparison("The same, with a first call in each interpreter", "seconds", calling),
        ],
        [Target(f"{title} on {MANY} interpreters / one stock load", ours.over(stock), at_most=1.5)],
    )
