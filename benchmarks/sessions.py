"""What several sessions in one interpreter cost in speed, and save in memory."""

from dataclasses import replace

from benchmarks import compiled, footprint, systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, Settings, Unavailable
from benchmarks.systems import System
from benchmarks.workloads import Workload

INTERPRETERS, SESSIONS = 2, 4
WORKERS = INTERPRETERS * SESSIONS


def _rates(settings: Settings, workload: Workload) -> list[Entry]:
    apart = replace(systems.pyplex(settings, CORES), name=f"{CORES} interpreters")
    both = [systems.pyplex_sessions(settings, 1, CORES), apart]

    def turn(system: System) -> float:
        rate = system.run(settings.seconds)
        system.check(workload)
        return rate

    with systems.serving([(system, workload) for system in both]):
        interleave(both, 1, turn)
        rates = interleave(both, settings.rounds, turn)
        return [Entry(each.name, rates[each], footprint.alone_mib(each.pids)) for each in both]


def measure_speed(settings: Settings) -> Findings:
    findings = Findings()
    for eager in (workloads.resnet(), workloads.distilbert()):
        for title in (eager.title, f"{eager.title}, optimised"):
            try:
                workload = eager if title == eager.title else compiled.optimize(settings, eager)
                entries = _rates(settings, workload)
            except Unavailable as reason:
                entries = [Entry(name, note=str(reason)) for name in ("sessions", "interpreters")]
            findings.comparisons.append(Comparison(title, "calls a second", entries))
            name = f"{title}: one interpreter with {CORES} sessions / {CORES} interpreters"
            findings.targets.append(Target(name, entries[0].over(entries[1]), at_least=0.95))
    return findings


def measure_memory(settings: Settings) -> Findings:
    def after_serving(system: System, workload: Workload) -> tuple[float, float]:
        with system:
            system.prepare(workload)
            system.run(5 * settings.seconds)
            system.check(workload)
            return footprint.private_mib(system.pids), footprint.alone_mib(system.pids)

    ours = systems.pyplex_sessions(settings, INTERPRETERS, SESSIONS)
    small, large = workloads.small_operators(settings.folder), workloads.distilbert()
    each = Entry(ours.name, [after_serving(ours, small)[0] / WORKERS])
    stock = Entry(
        "a stock process", [after_serving(systems.python_processes(settings, 1), small)[0]]
    )
    forked = systems.forked_pool(settings, WORKERS, shared=False)
    together = systems.pyplex_sessions(settings, 1, WORKERS)
    *splits, workers = totals = [
        Entry(system.name, [after_serving(system, large)[1]]) for system in (together, ours, forked)
    ]
    private = f"Private memory for each of {WORKERS} workers ({ours.name})"
    total = f"Total memory for {WORKERS} workers of DistilBERT"
    return Findings(
        [Comparison(private, "MiB", [each, stock]), Comparison(total, "MiB", totals)],
        [
            Target(f"{private} / a stock process", each.over(stock), at_most=0.33),
            *(
                Target(f"{total} ({split.name}) / forked workers", split.over(workers), at_most=1)
                for split in splits
            ),
        ],
    )
