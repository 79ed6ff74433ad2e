"""Calls per second, for pyplex and its peers in turn, round after round."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import contenders, workloads
from benchmarks.contenders import Contender
from benchmarks.memory import total_mib
from benchmarks.report import Figure, Result
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

CALLERS = 2


@dataclass(frozen=True)
class Peer:
    make: Callable[[Settings, int], Contender]
    target: float | None = None  # the least that pyplex's rate may be, over this peer's


COMPARISONS: dict[Callable[[Path], Workload], list[Peer]] = {
    workloads.small_operators: [
        Peer(contenders.python_threads, target=2.0),
        Peer(contenders.python_processes, target=0.9),
    ],
}


def measure(settings: Settings) -> Iterator[Result]:
    for make_workload, peers in COMPARISONS.items():
        yield _compare(settings, make_workload(settings.folder), peers)


def _compare(settings: Settings, workload: Workload, peers: list[Peer]) -> Result:
    with contextlib.ExitStack() as running:
        makers = [contenders.pyplex, *(peer.make for peer in peers)]
        field = [running.enter_context(make(settings, CALLERS)) for make in makers]
        for contender in field:
            contender.load(workload)
            contender.run(settings.seconds)

        rates: dict[Contender, list[float]] = {contender: [] for contender in field}
        for number in range(settings.rounds):
            # The order turns, so that none always follows the same other.
            first = number % len(field)
            for contender in field[first:] + field[:first]:
                rates[contender].append(contender.run(settings.seconds))
                contender.check(workload)
        memory = {contender: total_mib(contender.pids) for contender in field}

    result = Result(
        f"{workload.title}, {CALLERS} callers: "
        f"median (quartiles) of {settings.rounds} rounds of {settings.seconds} s"
    )
    result.figures += [Figure(f"{each.name}, calls per second", rates[each]) for each in field]
    result.figures += [Figure(f"{each.name}, MiB in all", [memory[each]]) for each in field]
    ours, *others = field
    for peer, other in zip(peers, others, strict=True):
        ratios = [a / b for a, b in zip(rates[ours], rates[other], strict=True)]
        result.figures.append(Figure(f"pyplex / {other.name}", ratios, at_least=peer.target))
    return result
