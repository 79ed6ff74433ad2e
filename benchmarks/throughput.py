"""Calls per second, for pyplex and its peers in turn, round after round."""

from collections.abc import Callable

from benchmarks import contenders, footprint, workloads
from benchmarks.contenders import Contender
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, Settings, Unavailable
from benchmarks.workloads import Workload

PYPLEX, PYPLEX_PYTHON = "pyplex, called from C++", "`pyplex python`"
THREADS, PROCESSES = "one Python with threads", "independent processes"
FREE_THREADED = {"free-threaded, one model": 1, "free-threaded, a model each": CORES}
TORCHSCRIPT = "TorchScript from C++"
# A larger input does not fit in a pipe's buffer.
MOST_BYTES_FOR_PIPES = 1 << 16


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
    shared = workload.input.stat().st_size > MOST_BYTES_FOR_PIPES
    field = dict.fromkeys(
        [
            contenders.pyplex(settings, CORES),
            contenders.pyplex_python(settings, CORES),
            contenders.python_processes(settings, CORES),
            contenders.forked_pool(settings, CORES, shared),
            contenders.python_threads(settings, CORES),
        ],
        workload,
    )
    absent = []
    for name, copies in FREE_THREADED.items():
        try:
            field[contenders.free_threaded(settings, CORES, name, copies)] = workload
        except Unavailable as reason:
            absent.append(Entry(name, note=str(reason)))
    try:
        peer = contenders.torchscript(settings, CORES, TORCHSCRIPT)
        field[peer] = to_torchscript(workload)
    except Unavailable as reason:
        absent.append(Entry(TORCHSCRIPT, note=str(reason)))

    def turn(contender: Contender) -> float:
        rate = contender.run(settings.seconds)
        contender.check(field[contender])
        return rate

    with contenders.serving(list(field.items())):
        interleave(list(field), 1, turn)
        rates = interleave(list(field), settings.rounds, turn)
        entries = [
            Entry(each.name, rates[each], footprint.alone_mib(each.pids), each.note or work.note)
            for each, work in field.items()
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
