"""Calls per second, for pyplex and its peers in turn, round after round."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from benchmarks import compiled, footprint, systems, workloads
from benchmarks.compiled import OPTIMIZED
from benchmarks.results import Comparison, Entry, Findings, Result, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, Settings, Unavailable
from benchmarks.systems import System
from benchmarks.workloads import Workload

PYPLEX, PYPLEX_PYTHON = "pyplex, called from C++", "`pyplex python`"
THREADS, PROCESSES = "one Python with threads", "independent processes"
FREE_THREADED = {"free-threaded, one model": 1, "free-threaded, a model each": CORES}
TORCHSCRIPT = "TorchScript from C++"
ONNX_RUNTIME, OPENVINO = compiled.PEERS["onnxruntime"], compiled.PEERS["openvino"]
BETTER_ENGINE = f"the better of {ONNX_RUNTIME} and {OPENVINO}"
# The measures in the geometric mean, and their models.
REAL_MODELS = {"resnet": "ResNet-18", "minilm": "MiniLM", "distilbert": "DistilBERT"}
# A larger input does not fit in a pipe's buffer.
MAX_PIPE_BYTES = 1 << 16

# Our system, a peer, and the least ratio of their rates.
Goal = tuple[str, str, float]
# Returns a system and the form of the workload that it serves, or raises Unavailable.
Maker = Callable[[], tuple[System, Workload]]
Converter = Callable[[Workload], Workload]

_AS_FAST_AS_PROCESSES = (PYPLEX, PROCESSES, 1.0)
_NEAR_THE_ENGINES = (OPTIMIZED, BETTER_ENGINE, 0.95)
_FASTER_DECODING = (OPTIMIZED, PROCESSES, 1.5)


def small_operators(settings: Settings) -> Findings:
    goals = [
        (OPTIMIZED, PYPLEX, 25.0),
        (OPTIMIZED, ONNX_RUNTIME, 4.0),
        (PYPLEX, THREADS, 2.0),
        _AS_FAST_AS_PROCESSES,
        (PYPLEX_PYTHON, PROCESSES, 1.0),
        *((ours, peer, 1.1) for ours in (PYPLEX, PYPLEX_PYTHON) for peer in FREE_THREADED),
    ]
    return _compare(settings, workloads.small_operators(settings.folder), goals)


def decoding(settings: Settings) -> Findings:
    return _compare(settings, workloads.decoding(settings.folder), [_FASTER_DECODING], peers=())


def resnet(settings: Settings) -> Findings:
    goals = [_NEAR_THE_ENGINES, (OPTIMIZED, ONNX_RUNTIME, 1.0), _AS_FAST_AS_PROCESSES]
    return _compare(settings, workloads.resnet(), goals)


def minilm(settings: Settings) -> Findings:
    return _compare(settings, workloads.minilm(), [_NEAR_THE_ENGINES], to_torchscript=None)


def distilbert(settings: Settings) -> Findings:
    goals = [_NEAR_THE_ENGINES, _AS_FAST_AS_PROCESSES]
    return _compare(settings, workloads.distilbert(), goals, workloads.traced_classifier)


def distilgpt2(settings: Settings) -> Findings:
    return _compare(settings, workloads.distilgpt2(), [_FASTER_DECODING], None, ["torch-compile"])


def geometric_mean(results: Sequence[Result]) -> list[Result]:
    """The result that sums up the real models, if all were measured under the same conditions."""
    parts = [each for each in results if each.measure in REAL_MODELS]
    medians = [
        statistics.median(target.samples)
        for part in parts
        for target in part.findings.targets
        if target.name.endswith(BETTER_ENGINE) and target.samples
    ]
    if len(medians) < len(REAL_MODELS) or len({part.conditions for part in parts}) > 1:
        return []
    name = f"Geometric mean of {', '.join(REAL_MODELS.values())}: {OPTIMIZED} / {BETTER_ENGINE}"
    target = Target(name, [statistics.geometric_mean(medians)], at_least=1.05)
    return [Result("their mean", parts[0].conditions, Findings([], [target]), parts[0].cpu)]


def _makers(
    settings: Settings, workload: Workload, to_torchscript: Converter | None, peers: Sequence[str]
) -> dict[str, Maker]:
    """The systems that `--systems` has chosen, by their names in the table."""
    makers: dict[str, Maker] = {}

    def add(option: str, name: str, make: Callable[[], System], convert: Converter | None) -> None:
        if settings.chooses(option):
            makers[name] = lambda: (make(), convert(workload) if convert else workload)

    add(
        "optimized",
        OPTIMIZED,
        partial(compiled.pyplex, settings, CORES),
        partial(compiled.optimize, settings),
    )
    shared = workload.input.stat().st_size > MAX_PIPE_BYTES
    for option, system in {
        "pyplex": systems.pyplex(settings, CORES),
        "pyplex-python": systems.pyplex_python(settings, CORES),
        "processes": systems.python_processes(settings, CORES),
        "forked": systems.forked_pool(settings, CORES, shared),
        "threads": systems.python_threads(settings, CORES),
    }.items():
        add(option, system.name, partial(replace, system), None)
    for name, copies in FREE_THREADED.items():
        make = partial(systems.free_threaded, settings, CORES, name, copies)
        add("free-threaded", name, make, None)
    if to_torchscript:
        make = partial(systems.torchscript, settings, CORES, TORCHSCRIPT)
        add("torchscript", TORCHSCRIPT, make, to_torchscript)
    for peer in peers:
        add(
            peer,
            compiled.PEERS[peer],
            partial(compiled.peer, settings, CORES, peer, workload),
            None,
        )
    return makers


def _measure(settings: Settings, makers: dict[str, Maker]) -> list[Entry]:
    """The systems that could not take part come last."""
    workload_of, absent = {}, []
    for name, make in makers.items():
        try:
            system, workload = make()
            workload_of[system] = workload
        except Unavailable as reason:
            absent.append(Entry(name, note=str(reason)))

    def turn(system: System) -> float:
        rate = system.run(settings.seconds)
        system.check(workload_of[system])
        return rate

    with systems.serving(list(workload_of.items())):
        for system in list(workload_of):
            try:
                system.tune(workload_of[system], settings)
            except Unavailable as reason:
                absent.append(Entry(system.name, note=str(reason)))
                del workload_of[system]
        if not workload_of:
            reasons = "".join(f"; {each.name}: {each.note}" for each in absent)
            raise Unavailable(f"none of the chosen systems runs this model{reasons}")
        interleave(list(workload_of), 1, turn)
        rates = interleave(list(workload_of), settings.rounds, turn)
        return [
            Entry(each.name, rates[each], footprint.alone_mib(each.pids), each.note or work.note)
            for each, work in workload_of.items()
        ] + absent


def _compare(
    settings: Settings,
    workload: Workload,
    goals: Sequence[Goal],
    to_torchscript: Converter | None = workloads.scripted,
    peers: Sequence[str] = tuple(compiled.PEERS),
) -> Findings:
    entries = _measure(settings, _makers(settings, workload, to_torchscript, peers))
    named = {entry.name: entry for entry in entries}
    if ONNX_RUNTIME in named and OPENVINO in named:
        engines = [named[ONNX_RUNTIME], named[OPENVINO]]
        # Beating the only one that ran would say nothing of the other.
        both_ran = all(each.samples for each in engines)
        named[BETTER_ENGINE] = max(engines, key=Entry.median) if both_ran else Entry("")
    return Findings(
        [Comparison(f"{workload.title}, {CORES} callers", "calls a second", entries, plotted=True)],
        [
            Target(f"{workload.title}: {ours} / {peer}", named[ours].over(named[peer]), least)
            for ours, peer, least in goals
            if ours in named and peer in named
        ],
    )
