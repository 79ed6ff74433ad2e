"""What weights and interpreters cost in memory."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import compiled, footprint, systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.settings import ROOT, Settings
from benchmarks.systems import System
from benchmarks.workloads import Workload

INTERPRETERS = 4
CYCLES = 20
SAMPLING_SECONDS = 0.005


def _serve(system: System, workload: Workload, seconds: float) -> None:
    system.prepare(workload)
    system.run(seconds)
    system.check(workload)


def _copies_of_weights(
    system: System, workload: Workload, size: int, settings: Settings
) -> tuple[Entry, Entry]:
    """The memory that loading and serving add, at the end and at the peak. `size` is in MiB."""
    with system, ThreadPoolExecutor(1) as pool:
        before = peak = footprint.pss_mib(system.pids)
        serving = pool.submit(_serve, system, workload, settings.seconds)
        while not serving.done():
            # A worker that has died has no memory to read, and result() says why.
            with contextlib.suppress(OSError, KeyError):
                peak = max(peak, footprint.pss_mib(system.pids))
            time.sleep(SAMPLING_SECONDS)
        serving.result()
        after, total = footprint.pss_mib(system.pids), footprint.alone_mib(system.pids)
    return (
        Entry(system.name, [(after - before) / size], total),
        Entry(f"{system.name}, at the peak", [(max(peak, after) - before) / size]),
    )


def measure_weights(settings: Settings) -> Findings:
    # Each layer is 1 MiB.
    workload = workloads.large_weights(settings.folder, settings.weights_mib, 512)
    (end, peak), theirs = (
        _copies_of_weights(make(settings, INTERPRETERS), workload, settings.weights_mib, settings)
        for make in (systems.pyplex, systems.python_processes)
    )
    title = f"What a {workload.title} model adds on {INTERPRETERS} interpreters"
    return Findings(
        [Comparison(title, "copies of its weights", [end, peak, *theirs])],
        [
            Target(f"{title}: copies of its weights", end.samples, at_most=1.1),
            Target("The same, at the peak", peak.samples, at_most=1.1),
        ],
    )


def measure_optimized_weights(settings: Settings) -> Findings:
    # Each layer is 16 MiB. A few wide layers compile quickly, and with several rows in the input
    # the compiler packs their weights.
    layers = max(1, settings.weights_mib // 16)
    workload = workloads.large_weights(settings.folder, layers, 2048, rows=16)
    optimized = compiled.optimize(settings, workload)
    (end, peak), eager = (
        _copies_of_weights(make(settings, INTERPRETERS), each, 16 * layers, settings)
        for make, each in ((compiled.pyplex, optimized), (systems.pyplex, workload))
    )
    title = f"What an optimised {workload.title} model adds on {INTERPRETERS} interpreters"
    return Findings(
        [Comparison(title, "copies of its weights", [end, peak, *eager])],
        [Target(f"{title}: copies of its weights", end.samples, at_most=1.25)],
    )


def measure_interpreter(settings: Settings) -> Findings:
    workload = workloads.small_operators(settings.folder)

    def private_mib(system: System) -> float:
        with system:
            _serve(system, workload, settings.seconds)
            return footprint.private_mib(system.pids)

    one, several = (private_mib(systems.pyplex(settings, count)) for count in (1, INTERPRETERS))
    further = Entry("each further interpreter", [(several - one) / (INTERPRETERS - 1)])
    stock = Entry("a stock process", [private_mib(systems.python_processes(settings, 1))])
    entries = [further, stock, Entry("pyplex with one interpreter", [one])]
    title = "Private memory of a further interpreter / a stock process"
    return Findings(
        [Comparison("Private memory, after serving a small model", "MiB", entries)],
        [Target(title, further.over(stock), at_most=0.9)],
    )


def measure_release(settings: Settings) -> Findings:
    def settled_mib(system: System) -> float:
        time.sleep(2)  # for the last interpreter's thread pools to go to sleep, and be ended
        return footprint.private_mib(system.pids)

    code = ROOT / "benchmarks/programs/busy_libraries.py"
    with systems.pyplex(settings, 1) as system:
        before = settled_mib(system)
        for _ in range(CYCLES):
            system.ask("cycle", code)
        kept = Entry("pyplex", [(settled_mib(system) - before) / CYCLES])
    title = f"Kept by a destroyed interpreter, over {CYCLES} cycles"
    return Findings(
        [Comparison(title, "MiB each", [kept])], [Target(f"{title}: MiB", kept.samples, at_most=5)]
    )
