"""The pool against threads that each keep one interpreter, in the same process."""

from benchmarks import systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, Settings

COMMANDS = {"the pool": "run", "threads pinned by hand": "run-pinned"}


def measure(settings: Settings) -> Findings:
    workload = workloads.small_operators(settings.folder)
    worker = systems.pyplex(settings, CORES)

    def turn(name: str) -> float:
        rate = float(worker.ask(COMMANDS[name], settings.seconds)[0])
        worker.check(workload)
        return rate

    with systems.serving([(worker, workload)]):
        interleave(list(COMMANDS), 1, turn)
        rates = interleave(list(COMMANDS), settings.rounds, turn)
    pool, pinned = (Entry(name, rates[name]) for name in COMMANDS)
    title = f"{workload.title}: {pool.name} / {pinned.name}"
    return Findings(
        [
            Comparison(
                f"{workload.title}, with and without the pool", "calls a second", [pool, pinned]
            )
        ],
        [Target(title, pool.over(pinned), at_least=0.95)],
    )
