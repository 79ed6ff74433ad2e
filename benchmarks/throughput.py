"""Calls per second, for pyplex and its peers in turn, round after round."""

from collections.abc import Callable

from benchmarks import footprint, systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, Settings, Unavailable
from benchmarks.systems import System
from benchmarks.workloads import Workload

PYPLEX, PYPLEX_PYTHON = "pyplex, called from C++", "`pyplex python`"
THREADS, PROCESSES = "one Python with threads", "independent processes"
FREE_THREADED = {"free-threaded, one model": 1, "free-threaded, a model each": CORES}
TORCHSCRIPT = "TorchScript from C++"
# A larger input does not fit in a pipe's buffer.
MAX_PIPE_BYTES = 1 << 16


def small_operators(settings: Settings) -> Findings:
    targets = [
        (PYPLEX, THREADS, 2.0),
        (PYPLEX, PROCESSES, 1.0),
        (PYPLEX_PYTHON, PROCESSES, 1.0),
        *((ours, peer, 1.1) for ours in (PYPLEX, PYPLEX_PYTHON) for peer in FREE_THREADED),
    ]
    return _compare(settings, workloads.small_operators(settings.folder), targets)


def decoding(settings: Settings) -> Findings:
    return _compare(settings, workloads.decoding(settings.folder), [])


def resnet(settings: Settings) -> Findings:
    return _compare(settings, workloads.resnet(settings.folder), [(PYPLEX, PROCESSES, 1.0)])


def distilbert(settings: Settings) -> Findings:
    workload = workloads.distilbert(settings.folder)
    return _compare(settings, workload, [(PYPLEX, PROCESSES, 1.0)], workloads.traced_classifier)


def _compare(
    settings: Settings,
    workload: Workload,
    targets: list[tuple[str, str, float]],
    to_torchscript: Callable[[Workload], Workload] = workloads.scripted,
) -> Findings:
    shared = workload.input.stat().st_size > MAX_PIPE_BYTES
    workload_of = dict.fromkeys(
        [
            systems.pyplex(settings, CORES),
            systems.pyplex_python(settings, CORES),
            systems.python_processes(settings, CORES),
            systems.forked_pool(settings, CORES, shared),
            systems.python_threads(settings, CORES),
        ],
        workload,
    )
    absent = []
    for name, copies in FREE_THREADED.items():
        try:
            workload_of[systems.free_threaded(settings, CORES, name, copies)] = workload
        except Unavailable as reason:
            absent.append(Entry(name, note=str(reason)))
    try:
        peer = systems.torchscript(settings, CORES, TORCHSCRIPT)
        workload_of[peer] = to_torchscript(workload)
    except Unavailable as reason:
        absent.append(Entry(TORCHSCRIPT, note=str(reason)))

    def turn(system: System) -> float:
        rate = system.run(settings.seconds)
        system.check(workload_of[system])
        return rate

    with systems.serving(list(workload_of.items())):
        interleave(list(workload_of), 1, turn)
        rates = interleave(list(workload_of), settings.rounds, turn)
        entries = [
            Entry(each.name, rates[each], footprint.alone_mib(each.pids), each.note or work.note)
            for each, work in workload_of.items()
        ]
    entries += absent
    named = {entry.name: entry for entry in entries}
    return Findings(
        [Comparison(f"{workload.title}, {CORES} callers", "calls a second", entries, plotted=True)],
        [
            Target(f"{workload.title}: {ours} / {peer}", named[ours].over(named[peer]), least)
            for ours, peer, least in targets
        ],
    )
