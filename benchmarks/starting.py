"""How long it takes to start interpreters, and to load a large package in them."""

import sys
import time

from benchmarks import footprint, systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import Settings
from benchmarks.systems import System

MANY = 8
_IMPORT_TORCH = "import sys, torch; print('ready', flush=True); sys.stdin.read()"


def measure_start(settings: Settings) -> Findings:
    entry_of = {
        System("", 1, [[sys.executable, "-c", _IMPORT_TORCH]]): Entry("stock `import torch`"),
        systems.pyplex(settings, 1): Entry("pyplex, 1 interpreter"),
        systems.pyplex(settings, MANY): Entry(f"pyplex, {MANY} interpreters"),
    }

    def seconds(system: System) -> float:
        start = time.perf_counter()
        with system:
            elapsed = time.perf_counter() - start
            if entry_of[system].memory_mib is None:
                entry_of[system].memory_mib = footprint.alone_mib(system.pids)
        return elapsed

    interleave(list(entry_of)[:2], 1, seconds)  # This fills the page cache.
    for system, samples in interleave(list(entry_of), settings.long_rounds, seconds).items():
        entry_of[system].samples = samples
    stock, one, many = entry_of.values()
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
        systems.pyplex(settings, MANY): f"pyplex, {MANY} interpreters",
        systems.python_processes(settings, 1): "one stock process",
    }

    def seconds(system: System) -> tuple[float, float]:
        system.ask("unload")
        start = time.perf_counter()
        system.ask("load", workload.package)
        loaded = time.perf_counter()
        system.ask("warm", workload.input)
        warmed = time.perf_counter()
        system.run(0)
        system.check(workload)
        return loaded - start, warmed - start

    with systems.serving([(system, workload) for system in names]):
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
